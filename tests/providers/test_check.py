"""The report of `sr-serve --check`."""

import platform
import re
import shutil

import onnxruntime

from sr_service.cli import system_report
from sr_service.cli.serve import main


def test_the_report_goes_on_after_each_kind_of_failure_and_names_no_home(
    d3_pack, pack_of, tmp_path, monkeypatch, capsys
):
    home = tmp_path / "ada"
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    damaged = shutil.copytree(d3_pack, home / "damaged")
    (damaged / "tokenizer.json").write_text("{}")
    (home / "models.yaml").write_text(f"""
        models:
          - {home / "absent"}
          - {{model: {damaged}, name: damaged}}
          - {{model: {d3_pack}, name: elsewhere, device: cuda}}
          - {{model: {d3_pack}, name: decider}}
          - {{model: {pack_of("qwen3-chat")}, name: writer}}
    """)
    assert main(["--models", str(home / "models.yaml"), "--check"]) == 1
    report, errors = capsys.readouterr()

    assert report.endswith("3 failed\n") and errors.count("sr-serve: ") == 3
    for failure in ("'~/absent' is not a pack", "damaged/tokenizer.json is damaged", "cuda:0 is missing"):
        assert failure in report and failure in errors
    for fact in (onnxruntime.__version__, platform.python_version(), platform.machine(), "decision3, float32"):
        assert fact in report
    assert "decider reproduces its known answers on cpu" in report and "vision: cpu takes 100%" in report
    assert re.search(r"720 characters: [\d.]+ ms", report) and re.search(r"A reply of \d+ tokens: [\d.]+ ms", report)
    for private in (str(tmp_path), "ada", str(d3_pack), "hf_secret", "A coin was tossed"):
        assert not re.search(rf"{re.escape(private)}\b", report + errors)


def test_a_sound_pack_passes_and_a_wrong_flag_gives_no_report(d3_pack, capsys):
    assert main([str(d3_pack), "--check"]) == 0
    assert capsys.readouterr().out.endswith("All passed\n")
    assert main([str(d3_pack), "--check", "--min-device-share", "2"]) == 1
    report, errors = capsys.readouterr()
    assert not report and "--min-device-share is '2'" in errors


def test_an_arm_core_is_named_by_its_numbers(tmp_path):
    (tmp_path / "cpuinfo").write_text(
        "Features\t: fp asimd crc32 asimddp\nCPU implementer\t: 0x41\nCPU part\t: 0xd0b\nSerial\t: 10000000abcdef\n"
    )
    processor, features = system_report.processor_lines(tmp_path / "cpuinfo")
    assert "CPU implementer 0x41, CPU part 0xd0b (" in processor and features.endswith(" asimd asimddp")
    assert len(list(system_report.processor_lines(tmp_path / "absent"))) == 2
