import pytest

import ctxflow

CHINESE = [
    "姓名,年龄\n张三,20",
    "ID号,x\n1,2",
    "id,name\n1,李",
    "名称\n朱镕基，喆",
    "a,b\n1,是\n2,否",
]
WESTERN = [
    "a,b\n4,©",
    "Größe;Maß\n1;2",
    "AÇÃO,preço\n1,€5",
    "café,naïve\n“résumé” – mañana",
    "Öl,Müller,São Tomé",
    "Wetter,Zucker\n25°C,½ Tasse\n",
]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(
            (text, each)
            for text in CHINESE
            for each in ("gbk", "utf-8-sig", "utf-16", "utf-16-le", "utf-32")
        ),
        *((text, each) for text in WESTERN for each in ("cp1252", "utf-8", "utf-16-be")),
        ("a,b\n" * 100_000 + "张三,北京", "gbk"),
        ("total = price * count\n" * 50 + "# 计算订单总价\n", "gbk"),
        ("\x1b[31mfailed\x1b[0m\n", "ascii"),
        ("姓名,電話,地址\n陳大文,123,臺北市", "big5"),
        ("名前,住所\nたなか,東京都", "cp932"),
        ("이름,주소,번호\n김철수,서울시,1", "cp949"),
        ("Имя,Город\nИван,Москва\nМария,Санкт-Петербург", "cp1251"),
    ],
    ids=lambda value: ascii(value[-20:]),
)
def test_the_encoding_is_found(text, encoding):
    assert ctxflow.decode_text(text.encode(encoding)) == text


def test_text_that_is_not_in_its_given_encoding_is_refused_at_its_line():
    with pytest.raises(ctxflow.InputError, match="not valid utf-8 at line 2"):
        ctxflow.decode_text("你好，世界\n".encode() + b"\xff", encoding="utf-8")


def test_damage_further_into_a_utf8_file_is_refused_at_its_line():
    with pytest.raises(ctxflow.InputError, match="not valid utf-8 at line 101"):
        ctxflow.decode_text("你好，世界\n".encode() * 100 + b"caf\xe9\n")


def test_a_byte_order_mark_overrules_the_given_encoding():
    assert ctxflow.decode_text("你好".encode("utf-8-sig"), encoding="gbk") == "你好"


@pytest.mark.parametrize("encoding", [None, "latin-1"])
def test_binary_data_is_refused(encoding):
    with pytest.raises(ctxflow.InputError, match="not text"):
        ctxflow.decode_text(b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR", encoding=encoding)


@pytest.mark.parametrize(
    ("data", "warns"),
    [
        ("Łukasz Wiśniewski,Łódź".encode("cp1250"), True),
        ("Ayşe Yılmaz".encode("cp1254"), True),
        ("café,naïve\n“é” – ñ".encode("cp1252"), True),
        ("你好，世界\n".encode() + b"\xff", True),
        ("姓名,城市\n张三,北京\n李四,上海\n".encode("gbk"), False),
        ("Müller".encode(), False),
    ],
)
def test_a_doubtful_guess_names_the_file_and_how_to_give_its_encoding(caplog, data, warns):
    ctxflow.decode_text(data, name="a.csv")
    assert ("guessed that a.csv is in" in caplog.text) == warns
    assert ("with `encoding`" in caplog.text) == warns
