"""Green Button XML and NEM12."""

import numpy as np
import pandas as pd
import pytest

from nilm_etl.core.errors import InputError
from nilm_etl.meters import choose_loads, read_meters

TIMES = pd.date_range("2024-11-02", periods=73, freq="h", tz="America/New_York", unit="us")
WH = np.random.default_rng(0).integers(100, 900, 73)
EASTERN = (
    "<dstEndRule>B40E2000</dstEndRule><dstOffset>3600</dstOffset>"
    "<dstStartRule>360E2000</dstStartRule><tzOffset>-18000</tzOffset>"
)


def entry(tag, content, own="", *related):
    links = f'<link rel="self" href="{own}"/>' + "".join(
        f'<link rel="related" href="{it}"/>' for it in related
    )
    return f"<entry>{links}<content><espi:{tag}>{content}</espi:{tag}></content></entry>"


def block(own, values, times=TIMES, seconds=3600):
    readings = (
        f"<IntervalReading><cost>9</cost><timePeriod><duration>{seconds}</duration>"
        f"<start>{time.timestamp():.0f}</start></timePeriod><value>{value}</value></IntervalReading>"
        for time, value in zip(times, values, strict=True)
    )
    return entry("IntervalBlock", "".join(readings), own)


def kind(number, flow=1, uom=72, power=0):
    content = f"<flowDirection>{flow}</flowDirection><powerOfTenMultiplier>{power}</powerOfTenMultiplier>"
    return entry("ReadingType", f"{content}<uom>{uom}</uom>", f"ReadingType/{number}")


def channel(point, number, *readings):
    own = f"UsagePoint/{point}/MeterReading/{number}"
    return entry("MeterReading", "", own, f"ReadingType/{number}") + block(
        f"{own}/IntervalBlock/1", *readings
    )


def point(number, service=0):
    return entry(
        "UsagePoint", f"<ServiceCategory><kind>{service}</kind></ServiceCategory>", f"UsagePoint/{number}"
    )


def feed(*entries, zone=EASTERN):
    names = 'xmlns="http://www.w3.org/2005/Atom" xmlns:espi="http://naesb.org/espi"'
    return (
        f'<?xml version="1.0"?>\n<feed {names}>{entry("LocalTimeParameters", zone)}{"".join(entries)}</feed>'
    )


def test_a_feed_of_export_gas_and_days_gives_the_hours_delivered(read):
    days = [WH[:24].sum(), WH[24:49].sum(), WH[49:].sum()], TIMES[[0, 24, 49]], 86400
    types = kind(2, flow=19), kind(3, uom=169), kind(1, power=-3), kind(4)
    channels = channel(1, 2, WH[::-1]), channel(1, 1, 1000 * WH), channel(11, 3, WH), channel(1, 4, *days)
    frame = read(feed(point(1), point(11, service=1), *channels, *types))
    assert list(frame.index) == list(TIMES.tz_localize(None))
    assert frame.attrs["kwh"] == pytest.approx(WH.sum() / 1000)


def test_each_usage_point_is_a_meter(write):
    path = write(feed(point(1), point(2), kind(1), channel(2, 1, 2 * WH), channel(1, 1, WH)), "a.xml")
    totals = {name: choose_loads(it).energy_kwh for name, it in read_meters(path.parent).readings.items()}
    assert totals == pytest.approx({"1": WH.sum() / 1000, "2": WH.sum() / 500})


def test_a_southern_summer_and_a_last_sunday(read):
    times = pd.date_range("2024-09-28", periods=73, freq="h", tz="Pacific/Auckland", unit="us")
    zone = EASTERN.replace("360E2", "9E0E2").replace("B40E2", "440E3").replace("-18000", "43200")
    assert list(read(feed(kind(1), block("", WH, times), zone=zone)).index) == list(times.tz_localize(None))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<!DOCTYPE feed [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]><feed>&b;</feed>', "declares entities"),
        (feed(kind(1), block("", WH))[:900], "not whole XML"),
        (feed(kind(1), block("", ["many"] * 73)), "not valid Green Button"),
        (feed(kind(1, uom=169), block("", WH)), "no column is a load"),
    ],
    ids=["entities", "cut short", "no number", "gas"],
)
def test_a_feed_that_cannot_be_used(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def nem12(*days):
    lines = ["100,NEM12,202401010000,A,B"]
    for at, (unit, minutes, value, quality, *events) in enumerate(days):
        values = f"{value}," * (1440 // minutes)
        lines += [
            f"200,NMI0000001,E1,1,E1,N1,S1,{unit},{minutes},",
            f"300,2024011{at},{values}{quality},,,,",
            *events,
        ]
    return "\n".join([*lines, "900"])


def test_nem12_readings_of_quality_n_are_missing(read):
    frame = read(
        nem12(
            ("kWh", 30, 1.5, "A"), ("kWh", 30, 0, "N"), ("kWh", 30, 2, "V", "400,1,40,A,,", "400,41,48,N,,")
        )
    )
    assert list(frame["E1"]) == [1.5] * 48 + [2] * 40


def test_nem12_units_and_intervals_may_change(read):
    frame = read(nem12(("kWh", 30, 1.5, "A"), ("WH", 30, 500, "A"), ("kWh", 5, 0.1, "A")))
    assert (len(frame), frame.attrs["kwh"]) == (144, pytest.approx(48 * (1.5 + 0.5 + 0.6)))


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").replace("\t30\t", "\t30.0\t"),
        lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
        lambda text: "Meter data\nExported,2024-02-01\n" + text.replace(",", ", ").replace("\n", "\n ,,\n"),
        lambda text: "".join(line + "," * (54 - line.count(",")) + "\r\n" for line in text.splitlines()),
    ],
)
def test_nem12_as_a_spreadsheet_saves_it(read, resave):
    day = f"300,20240113,inf,{'1.5,' * 47}A,,,,"
    text = f"100,NEM12,202401010000,A,B\n200,NMI0000001,E1,1,E1,N1,S1,kWh,30,\n{day}\n900\n"
    assert read(resave(text)).to_dict("list") == {"E1": [1.5] * 47}
