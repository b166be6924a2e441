"""The synthetic demo corpus: seeded runs with planted traits, written in the scaffolds' own formats."""
