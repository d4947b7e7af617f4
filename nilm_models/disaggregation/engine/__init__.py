"""From measurements to events, runs and energy: circuits, switchings, naming, pairing, booking, days."""
