"""From measurements to events, runs and energy. `days` drives it for files, and `channel` for a stream.

1. `hours`, `circuits` and `seams` put each circuit's steps in order, and `switchings` finds their waves.
2. `spanning` and `legs` join the parts of a load across legs, and `naming` names it.
3. `pairing` follows the open parts in a `book`. `matching` and `stopping` end them at an off step, `watching`
   and `presence` when that step was missed, and `runs` joins them. `stages` and `loads` correct their names.
4. `varying` and `booking` write each part's power down, and `shares` makes a day's energy add up.
"""
