import random
import re

import pytest
from pokerkit import HandHistory

from kibitz import InvalidRequestError
from kibitz.games.holdem.formats.phh_syntax import MAX_HAND_BYTES
from kibitz.games.holdem.formats.poker_site_reader import read_hand
from kibitz.games.holdem.formats.poker_site_syntax import split_hands
from kibitz.records.validation import validate_record
from kibitz.storage.imports import read_games
from tests.support.holdem_positions import play_random_hand
from tests.support.poker_site_hands import CASH_HAND, TOURNAMENT_HAND, format_hand, make_hand_history

CASH_POINTS = [-500, 16500, 4000, -20000]
BLINDS = "a: posts small blind 1; b: posts big blind 2"
BOARD = "*** FLOP *** [2c 7d 9h]; *** TURN *** [2c 7d 9h] [3s]; *** RIVER *** [2c 7d 9h 3s] [Kc]"


def import_hand(text):
    return validate_record(read_hand(text))


def get_points_by_player(validated_game):
    return dict(zip(validated_game.record.play.players, validated_game.points, strict=True))


def test_read_hand_stores_cash_in_cents_with_side_pots_before_rake():
    validated_game = import_hand(CASH_HAND)
    record = validated_game.record.play
    assert validated_game.record.game_id == "pokerstars-250000000017"
    assert (record.players, record.button) == (["cat", "dan", "ann", "bob"], 3)
    assert (record.stacks, record.small_blind, record.big_blind) == ([100000, 8000, 125050, 20000], 500, 1000)
    assert (record.hole_cards, record.board) == (["", "AhKh", "QsQd", "JhJd"], "9h7d2c3sKc")
    assert validated_game.points == CASH_POINTS


def test_read_hand_stores_ggpoker_tournament_in_chips():
    validated_game = import_hand(TOURNAMENT_HAND)
    record = validated_game.record.play
    assert validated_game.record.game_id == "ggpoker-TM4100000023"
    assert (record.stacks, record.ante, record.big_blind) == ([40000, 12500, 9000], 125, 1000)
    assert validated_game.points == [-625, 2950, -2325]


def test_read_hand_prefers_posted_blinds_to_header_of_next_level():
    text = TOURNAMENT_HAND.replace("Level6(500/1,000(125))", "Level7(750/1,500(150))")
    assert import_hand(text).record == import_hand(TOURNAMENT_HAND).record


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        ("Stars Hand", "Stars Zoom Hand"),
        ("Stars Hand", "Stars Game"),
        ("Stars Hand #250000000017: ", "Stars Home Game Hand #250000000017: {Our club}"),
        (r"Hold'em No Limit \((.*) USD\)", r"Mixed NLH/PLO (Hold'em No Limit, \1 USD)"),
        (r"\$", "€"),
        (r"\$", "£"),
        (r"\$", "₹"),
        (r"\$", "C$"),
        (r"\$", ""),
        (r"\$([0-9,.]*[0-9])", "\\1\xa0€"),
        (r"(?<=[0-9]),", ""),
        ("\n", " \r\n "),
        ("(?=bob: calls)", 'ann said, "bob: folds"\nzed [observer] said, "*** SUMMARY ***"\n'),
        ("(?=cat: folds)", "cat has timed out\nzed joins the table at seat #3\nzed: sits out\n"),
        ("(?=Seat 6: dan .\\$)", "Seat 5: zed ($300 in chips) is sitting out\n"),
        ("Seat #2 is", "Seat #3 is"),
    ],
)
def test_read_hand_gives_same_record_for_equivalent_text(pattern, replacement):
    text = re.sub(pattern, replacement, CASH_HAND)
    assert text != CASH_HAND
    assert import_hand(text).record == import_hand(CASH_HAND).record


@pytest.mark.parametrize(
    "name",
    [
        "ann b",
        "ann: folds",
        "ann:",
        "x ($5 in chips)",
        "Seat 1",
        "[Ac Ad]",
        "A Game #1",
        "*** FLOP ***",
        "玩家",
    ],
)
def test_read_hand_accepts_unusual_player_name(name):
    ((_, text),) = split_hands(CASH_HAND.replace("bob", name).splitlines(keepends=True))
    validated_game = import_hand(text)
    assert (validated_game.record.play.players[3], validated_game.points) == (name, CASH_POINTS)


@pytest.mark.parametrize(
    ("lines", "options", "expected_points"),
    [
        pytest.param(
            "a: posts big blind 2; b: folds; c: raises 4 to 6; d: folds; a: folds",
            {},
            [-2, 0, 2, 0],
            id="no_small_blind",
        ),
        pytest.param(
            f"{BLINDS}; d: posts small & big blinds 3; c: folds; d: raises 4 to 6; a: folds; "
            "b: raises 14 to 20; d: folds",
            {},
            [-1, 8, 0, -7],
            id="dead_and_live_blind",
        ),
        pytest.param(
            f"{BLINDS}; c: posts small blind 1; c: calls 2; d: raises 8 to 10; a: folds; b: folds; c: folds",
            {},
            [-1, -2, -3, 6],
            id="dead_small_blind",
        ),
        pytest.param(
            f"{BLINDS}; c: posts missed blind 1; c: posts big blind 2; c: checks; "
            "d: raises 8 to 10; a: folds; b: folds; c: folds",
            {},
            [-1, -2, -3, 6],
            id="missed_blind",
        ),
        pytest.param(
            f"{BLINDS}; c: straddle 4; c: straddle 8; d: calls 8; a: folds; b: folds; "
            "c: raises 8 to 16; d: folds",
            {},
            [-1, -2, 11, -8],
            id="increased_straddle",
        ),
        pytest.param(
            f"b: posts the ante 2; {BLINDS}; c: raises 2 to 4; d: folds; a: folds; b: folds",
            {},
            [-1, -4, 5, 0],
            id="big_blind_ante",
        ),
        pytest.param(
            "a: posts small blind 5; b: posts big blind 7 and is all-in; c: calls 10; a: folds; "
            f"{BOARD}; b: shows [As Ad]; c: shows [4s 4d]; b collected 19 from pot",
            {"stacks": (100, 7, 100), "game": "Hold'em No Limit (5/10)"},
            [-5, 12, -7],
            id="short_big_blind",
        ),
        pytest.param(
            "a: posts the ante 3; b: posts the ante 2 and is all-in; c: posts the ante 3; "
            f"a: posts small blind 1; c: raises 4 to 6; a: folds; {BOARD}; b: shows [As Ad]; "
            "c: shows [4s 4d]; c collected 4 from side pot; b collected 6 from main pot",
            {"stacks": (100, 2, 100)},
            [-4, 4, 0],
            id="big_blind_all_in_for_ante",
        ),
        pytest.param(
            f"{BLINDS}; c: raises 38 to 40 and has reached the 40 cap; d: calls 40; "
            f"a: folds; b: folds; {BOARD}; c: shows [As Ad]; d: mucks hand; c collected 83 from pot",
            {"game": "Hold'em No Limit (1/2 - 40 Cap - )"},
            [-1, -2, 43, -40],
            id="cap_game",
        ),
        pytest.param(
            f"{BLINDS}; c: raises 98 to 100; d: calls 100; a: folds; b: folds; {BOARD}; "
            "b: folds; c: shows [4s 4d]; d: mucks hand; c collected 202 from pot",
            {"stacks": (100, 2, 100, 100)},
            [-1, -2, 103, -100],
            id="all_in_seat_folds",
        ),
        pytest.param(
            "b: posts small blind 1; a: posts big blind 2; b: raises 2 to 4; a: raises 2 to 6; "
            "b: raises 2 to 8; a: raises 2 to 10; b: raises 2 to 12; a: folds",
            {"stacks": (100, 100), "game": "Hold'em Limit (2/4)"},
            [-10, 10],
            id="uncapped_limit",
        ),
    ],
)
def test_read_hand_settles_forced_bets(lines, options, expected_points):
    assert import_hand(make_hand_history(lines, **options)).points == expected_points


def test_read_hand_takes_mucked_cards_from_summary():
    text = CASH_HAND.replace("bob: shows [Jh Jd] (a pair of Jacks)", "bob: mucks hand")
    record = import_hand(text.replace("showed [Jh Jd] and lost", "mucked [Jh Jd]")).record.play
    assert (record.hole_cards[3], record.mucked) == ("JhJd", [3])


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("Hold'em No Limit", "Omaha Pot Limit", "has the game 'Omaha Pot Limit"),
        ("Hold'em No Limit", "Hold'em Pot Limit", "only no-limit and fixed-limit"),
        ("Hold'em No Limit", "6+ Hold'em No Limit", "only no-limit and fixed-limit"),
        ("*** TURN", "*** FIRST TURN", "line 21 of the hand: .* run twice"),
        ("ann collected $239 from side pot", "ann cashed out the hand for $200", "is a cash-out"),
        ("*** TURN", "bob: Chooses to EV Cashout\n*** TURN", "is a cash-out"),
        ("cat: posts", "Cash Drop to Pot : total $100\ncat: posts", "is a cash drop"),
        ("*** HOLE CARDS ***", "Hand cancelled", "was cancelled"),
        ("*** SUMMARY ***", "", "is truncated"),
        ("Seat #2 is the button", "", "is the button"),
        ("bob: calls $30", "bob: calls $35", "wrong amount: 'bob' adds 3000"),
        ("bob: calls $30", "bob: calls $30.000", r"has the amount '\$30.000'"),
        ("bob: calls $30", "bob: calls thirty", "is not a supported action"),
        ("bob: calls $30", "zed: calls $30", "has no seat line"),
        ("bob: calls $30\n", "", "out of turn: 'bob' is to act"),
        ("bob: calls $120 and is all-in\n", "", "lacks an action of 'bob'"),
        ("Seat 2: bob ($", "Seat 2: ann ($", "repeats a seat number or a player name"),
        ("cat: posts small", "cat: posts button", "is not a supported action or forced bet"),
        ("dan collected", "bob collected", "pays 'bob', who wins nothing"),
        ("ann collected $239", "ann collected $1,500", "pays 150000 to 'ann', who wins 129050"),
        ("[Ah Kh]", "[XX Kh]", "do not show the cards of 'dan'"),
        ("[Ah Kh]", "[Ah Kc]", "Kc, which board has too"),
        ("ann: shows [Qs Qd]", "ann: shows [As Ad]", "differs from the QsQd"),
        ("cat: folds", "cat: folds\udce9", "is not UTF-8"),
        pytest.param("cat: folds", "x" * 600, "over the limit of 512", id="line_length"),
        pytest.param("cat: folds", "x\n" * MAX_HAND_BYTES, "over the limit of 65536 bytes", id="hand_size"),
    ],
)
def test_read_hand_rejects_with_cause(old, new, expected_message):
    assert old in CASH_HAND
    with pytest.raises(InvalidRequestError, match=expected_message):
        import_hand(CASH_HAND.replace(old, new))


def test_read_hand_rejects_all_in_fold_that_leaves_no_showdown():
    lines = f"{BLINDS}; c: raises 4 to 6; a: folds; b: folds; c collected 5 from pot"
    with pytest.raises(InvalidRequestError, match="'b' folded with no bet to call"):
        import_hand(make_hand_history(lines, (100, 2, 100)))


def test_read_hand_recovers_random_hands():
    for seed in range(200):
        expected = validate_record(play_random_hand(seed))
        validated_game = import_hand(format_hand(expected))
        assert validated_game.record.play.actions == expected.record.play.actions
        assert get_points_by_player(validated_game) == {
            f"p{seat}": net for seat, net in enumerate(expected.points)
        }


@pytest.mark.filterwarnings("ignore::UserWarning:pokerkit")
def test_read_hand_agrees_with_pokerkit_converter():
    compared_count = 0
    for seed in range(150):
        game = validate_record(play_random_hand(seed))
        record = game.record.play
        if (
            record.ante
            or record.posts
            or record.dead_posts
            or record.rules.fixed_limit
            or not record.small_blind
        ):
            continue  # PokerKit's converter reads none of these
        text = format_hand(game)
        (history,) = HandHistory.from_pokerstars(text, error_status=True)
        expected_points = dict(zip(history.players, list(history)[-1].payoffs, strict=True))
        assert get_points_by_player(import_hand(text)) == expected_points
        compared_count += 1
    assert compared_count >= 10


def test_read_hand_raises_only_validation_errors_for_mutated_lines():
    rng, rejected_count = random.Random(0), 0
    for _ in range(1000):
        lines = rng.choice([CASH_HAND, TOURNAMENT_HAND]).split("\n")
        for _ in range(rng.randint(1, 3)):
            index = rng.randrange(len(lines))
            number = rng.choice(["0", "1", "0.01", "9" * 18, "9" * 40])
            lines[index] = rng.choice(["", rng.choice(lines), re.sub("[0-9][0-9,.]*", number, lines[index])])
        try:
            assert sum(import_hand("\n".join(lines)).points) == 0
        except InvalidRequestError:
            rejected_count += 1
    assert 0 < rejected_count < 1000


def test_split_hands_keeps_bounded_text_for_oversized_hand():
    lines = [CASH_HAND.partition("\n")[0] + "\n", *["x\n"] * 10 * MAX_HAND_BYTES]
    ((_, text),) = split_hands(lines)
    assert MAX_HAND_BYTES < len(text) <= MAX_HAND_BYTES + 2


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_read_games_isolates_truncated_hand(tmp_path, encoding, newline):
    path, truncated_hand = tmp_path / "session.txt", CASH_HAND[:400].replace("017", "016")
    path.write_text(
        f"Transcript\n\n{truncated_hand}{CASH_HAND}\ufeff{TOURNAMENT_HAND}", encoding, newline=newline
    )
    (first_label, error), (_, cash_event), (_, tournament_event) = read_games(path)
    assert (first_label, type(error)) == ("hand 250000000016", InvalidRequestError)
    assert cash_event.game.points == CASH_POINTS
    assert tournament_event.game.record.game_id == "ggpoker-TM4100000023"
