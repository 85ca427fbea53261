import pytest

from sr_packs.text_files import read_text_file

TEXT = "text,label\r\ncafé 東京,x\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_encodings_decode_to_the_same_text(tmp_path, encoding):
    (path := tmp_path / "examples.csv").write_bytes(TEXT.encode(encoding))
    assert read_text_file(path) == TEXT


def test_legacy_code_page_is_rejected(tmp_path):
    (path := tmp_path / "examples.csv").write_bytes("café,x".encode("cp1252"))
    with pytest.raises(UnicodeDecodeError):
        read_text_file(path)
