import json
import sqlite3
from contextlib import closing

import pytest

from harness import synthetic
from harness.programs import classify, mailfilter, score, status

FIRST = (
    ["tours cheap price", "promo buy chocolate receive phone gift"],
    ["tomorrow held meeting", "buy kilogram apples chocolate"],
)
SECOND = (
    ["click extra info", "latest product", "info click link"],
    ["meeting", "info details mail", "latest info"],
)
CHINESE = (["点击更多信息", "最新产品", "信息点击链接"], ["开会", "信息详见邮件", "最新信息"])


def train(db, mail, *flags):
    for label, texts in zip(("spam", "ham"), mail, strict=True):
        (db.parent / label).mkdir()
        for number, text in enumerate(texts):
            (db.parent / label / f"{number}.txt").write_text(text)
    mailfilter(
        "train", "--db", db, "--spam", db.parent / "spam", "--ham", db.parent / "ham", *flags
    )


def words(db):
    with closing(sqlite3.connect(db)) as link:
        return {
            word: (ham, spam)
            for word, ham, spam in link.execute("select word, ham, spam from words")
        }


def explained(db, text):
    return json.loads(mailfilter("explain", "--db", db, "--json", stdin=text.encode()).stdout)


@pytest.mark.parametrize(
    ("mail", "text", "spam", "ham"),
    [
        (FIRST, "shop heap apples buy dozen kilogram chocolate", 2 / 23**7, 8 / 21**7),
        (SECOND, "latest product click link product", 24 / 17**5, 1 / 15**5),
        (CHINESE, "最新产品点击链接产品", 24 / 17**5, 1 / 15**5),
    ],
)
def test_worked_examples(db, mail, text, spam, ham):
    train(db, mail, "--model", "multinomial")
    found = explained(db, text)
    assert found["probability"] == pytest.approx(spam / (spam + ham), abs=1e-9)
    assert found["verdict"] == ("spam" if spam > ham else "ham")
    assert sum(found["shares"].values()) == pytest.approx(found["score"])


def test_set_of_words(db):
    train(db, (["buy buy pills ok"], ["lunch pills", "lunch menu"]), "--model", "set-of-words")
    spam, ham = 1 / 3 * (2 / 4) * (2 / 4), 2 / 3 * (1 / 6) * (2 / 6)
    assert classify(db, stdin=b"buy buy pills unseen ok")[0]["probability"] == pytest.approx(
        spam / (spam + ham)
    )


def test_alpha(db):
    train(db, (["cheap"], ["lunch menu"]), "--model", "multinomial", "--alpha", 0.5)
    spam, ham = 1.5 / 2.5, 0.5 / 3.5
    assert classify(db, stdin=b"cheap")[0]["probability"] == pytest.approx(spam / (spam + ham))


def test_stop_words(db):
    train(db, (["the pills и 的"], ["lunch"]), "--model", "multinomial")
    assert words(db) == {"pills": (0, 1), "lunch": (1, 0)}
    mailfilter("rebuild", "--db", db, "--stop-words", "none")
    assert set(words(db)) == {"the", "pills", "и", "的", "lunch"}
    (db.parent / "stop.txt").write_bytes(b"\xef\xbb\xbfPills\r\n# comment\r\nthe\r\n")
    mailfilter("rebuild", "--db", db, "--stop-words", db.parent / "stop.txt")
    assert set(words(db)) == {"и", "的", "lunch"}


def test_spelling_correction(db):
    train(
        db,
        (["viagra mortgage lottery"], ["lunch lunch launch"]),
        "--model",
        "multinomial",
        "--correct-spelling",
    )
    found = explained(db, "v1agra m0rtgage lottrey lanch zebra")
    assert [clue["corrected_to"] for clue in found["clues"]] == [
        "viagra",
        "mortgage",
        "lottery",
        "lunch",
        "",
    ]
    assert found["verdict"] == "spam"


def test_the_database_remembers_its_model_and_a_change_rebuilds(own_model):
    before = score(own_model, synthetic.spam())
    mailfilter("train", "--db", own_model, "--model", "set-of-words")
    counted = words(own_model)
    mailfilter("train", "--db", own_model, "--spam", "-", stdin=synthetic.spam())
    assert status(own_model)["model"] == "set-of-words"
    assert words(own_model) != counted
    mailfilter("forget", "--db", own_model, "-", stdin=synthetic.spam())
    assert words(own_model) == counted
    mailfilter("train", "--db", own_model, "--model", "default")
    assert score(own_model, synthetic.spam()) == before
