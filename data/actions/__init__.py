"""What a step did, worked out in one place. `interpret.add_actions` is the way in."""
