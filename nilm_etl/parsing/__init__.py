"""Delimited text, spreadsheets, numbers, units and dates, for every file that a user brings.

Only the two `*_columns` modules import pandas, which reading a waveform must not wait for.
"""
