"""From agent logs to one record: readers, actions, outcomes, the store and features."""
