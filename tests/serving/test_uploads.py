"""What an HTTP client is told of a file that needs more to be read."""

import io

import numpy as np
import pytest
import soundfile

from nilm_etl.simulation import capture

SCALES = {"voltage_scale": 400, "current_scale": 30}
RATE = {"sample_rate": 6400}


def awkward_files():
    """By name: a kettle's samples, the options that they need, and the columns to choose from."""
    kettle = capture("Kettle", site=1000, seconds=0.2, sample_rate=6400)
    real = np.c_[kettle.voltage, kettle.current]
    small, times = real / list(SCALES.values()), np.arange(len(real)) / 6400

    def saved(save, *arguments, **options):
        save(content := io.BytesIO(), *arguments, **options)
        return content.getvalue()

    def text(header, *columns):
        return saved(np.savetxt, np.column_stack(columns), "%.8g", ",", header=header, comments="")

    def columns(voltage, current):
        return {"voltage_column": voltage, "current_column": current}

    wav = {
        subtype: saved(soundfile.write, small, 6400, subtype, format="WAV") for subtype in ("FLOAT", "PCM_24")
    }
    scope = text("Source,CH1,<img src=x>,Count\nSecond,Volt,Volt,", times, small, 1e6 * times)
    phases = text("t,U1,I1,U2,I2", times, real, real / [1, 2])
    utf16 = text("t,u,i", times, real).decode().encode("utf-16")
    return {
        "float.wav": (wav["FLOAT"], SCALES, ["0", "1"]),
        "whole.wav": (wav["PCM_24"], SCALES, ["0", "1"]),
        "small.npy": (saved(np.save, small), RATE | SCALES, ["0", "1"]),
        "real.npy": (saved(np.save, real), RATE, ["0", "1"]),
        "scope.csv": (
            scope,
            columns("CH1", "<img src=x>") | SCALES,
            ["Source", "CH1", "<img src=x>", "Count"],
        ),
        "twins.csv": (text("ch,ch", real[:, ::-1]), RATE | columns("1", "0"), ["0", "1"]),
        "phases.csv": (phases, columns("U1", "I1"), ["t", "U1", "I1", "U2", "I2"]),
        "utf16.csv": (utf16, {"encoding": "utf-16"}, []),
    }


def upload(service, name, content, **options):
    return service.post("/identify/recording", content=content, params={"name": name, **options}).json()


def test_all_that_is_missing_is_asked_for_at_once_and_is_enough(service):
    watts = []
    for name, (content, options, columns) in awkward_files().items():
        refusal = upload(service, name, content)
        assert (refusal["missing"], refusal["columns"]) == (list(options), columns), refusal
        assert refusal["error"] == f"{name}: {refusal['cause']}. Give in the URL: {', '.join(options)}."
        assert "--" not in refusal["cause"]
        watts.append(upload(service, name, content, **options)["measurements"]["active_power_w"])
    assert watts == pytest.approx([watts[0]] * len(watts), rel=1e-3)


@pytest.mark.parametrize("name", ["float.wav", "whole.wav", "small.npy", "scope.csv"])
def test_any_one_option_that_is_left_out_is_asked_for(service, name):
    content, options, _ = awkward_files()[name]
    for left_out in options.keys() - {"voltage_column"}:  # which is the one that is left
        given = {option: value for option, value in options.items() if option != left_out}
        assert upload(service, name, content, **given)["missing"] == [left_out]


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"voltage_column": "CH7"}, "no voltage column 'CH7'"),
        ({"sample_rate": 9000}, "the time column says 6400"),
        ({"voltage_scale": 2}, "no mains"),
    ],
)
def test_a_wrong_option_is_refused_with_the_columns(service, wrong, cause):
    content, options, columns = awkward_files()["scope.csv"]
    refusal = upload(service, "scope.csv", content, **options | wrong)
    assert (cause in refusal.pop("error"), refusal) == (True, {"columns": columns})


def test_a_real_scope_export_needs_what_its_manifest_gives(service, shared_data):
    content = (shared_data / "waveforms/oscilloscope/SDS00001.CSV").read_bytes()
    options = {"voltage_column": "CH1", "current_column": "CH2", "voltage_scale": 200, "current_scale": 10}
    assert upload(service, "a.CSV", content)["missing"] == list(options)
    assert upload(service, "a.CSV", content, **options)["measurements"]["v_rms"] == pytest.approx(224, abs=2)


def test_every_real_meter_export_is_told_its_command(service, shared_data):
    files = [*(shared_data / "meters").iterdir(), next((shared_data / "readings").rglob("*.parquet"))]
    for file in files:
        refusal = upload(service, file.name, file.read_bytes())
        assert "`nilm patterns`" in refusal["error"]
        assert not refusal.get("missing") and not refusal.get("columns")
