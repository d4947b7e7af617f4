"""From measurements to events, runs and energy: circuits, switchings, naming, pairing, booking, days.

`pairing` draws on `matching`, `watching`, `runs`, `varying` and `loads`. All work on `booking`'s book.
"""
