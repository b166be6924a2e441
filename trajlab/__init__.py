"""The machinery that every stage shares. No research logic lives here."""
