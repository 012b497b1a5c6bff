"""Text that is not UTF-8 is read right with a note, or its doubtful cells are refused."""

import pytest
from data.reading import read

from leastwise.data.compression import compressor
from leastwise.errors import DataError

TOWNS = {
    "cp1250": "Dvořák Černý Plzeň Budějovice Ústí Třebíč Příbram Děčín",
    "cp1251": "Москва Казань Пермь Омск Самара",
    "cp1252": "Zürich Genève Malmö Århus Córdoba Besançon Cantù Forlì",
    "cp1253": "Αθήνα Πάτρα Λάρισα Βόλος",
    "cp1254": "İstanbul Şanlıurfa Muğla Çanakkale Diyarbakır Eskişehir Ağrı",
    "big5": "臺北 高雄 臺中 新竹 花蓮 基隆 嘉義",
    "cp932": "東京 大阪 さいたま 札幌 京都",
}


def table(towns, encoding, header="town,y"):
    return "\n".join([header, *(f"{town},{k}.5" for k, town in enumerate(towns))]).encode(encoding)


@pytest.mark.parametrize("encoding", TOWNS)
def test_a_clear_guess_is_right_and_noted(write, encoding):
    towns = TOWNS[encoding].split() * 20
    result = read(path := write(table(towns, encoding)))
    assert result.columns["town"] == towns
    assert f"is taken for {encoding}" in result.notes
    assert not read(path, encoding=encoding).notes


def test_control_characters_do_not_make_a_guess(write):
    towns = ["\x1b[2JOslo", "\x1b[2JLima", "Oslo"]
    result = read(write(table(towns, "utf-8")))
    assert (result.columns["town"], result.notes) == (towns, "")


def test_signs_alone_are_western(write):
    result = read(write(table(["a", "b"], "cp1252", "µg/m³,€ at 20 °C")))
    assert list(result.columns) == ["µg/m³", "€ at 20 °C"]


@pytest.mark.parametrize(
    ("towns", "encoding"), [("Oslo Perić Oslo", "cp1250"), ("Oslo Tromsø Bodø", "cp1252")]
)
def test_a_poor_guess_is_refused_where_it_matters(write, towns, encoding):
    path = write(table(towns.split(), encoding))
    with pytest.raises(DataError, match=r"line 3(?s:.*)encoding="):
        read(path)
    assert read(path, {"y": "infer"}).columns == {"y": [0.5, 1.5, 2.5]}


def test_zstd_with_a_long_window(write):
    zstd = compressor("zstd")
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    content = packer.compress(b"y\n1\n2\n") + packer.flush()
    with pytest.raises(zstd.ZstdError, match="too much memory"):
        zstd.decompress(content)
    assert read(write(content)).columns == {"y": [1, 2]}
