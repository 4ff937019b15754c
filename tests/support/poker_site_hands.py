"""Hand histories in the text format of PokerStars and GGPoker, written for the tests."""

from kibitz.games.holdem.kernels import rules
from kibitz.games.holdem.validation.setup import get_blind_order, get_default_posts

CASH_HAND = """\
PokerStars Hand #250000000017:  Hold'em No Limit ($5/$10 USD) - 2025/05/04 18:30:00 ET
Table 'Vega II' 6-max Seat #2 is the button
Seat 1: ann ($1,250.50 in chips)
Seat 2: bob ($200 in chips)
Seat 4: cat ($1,000 in chips)
Seat 6: dan ($80 in chips)
cat: posts small blind $5
dan: posts big blind $10
*** HOLE CARDS ***
Dealt to ann [Qs Qd]
ann: raises $20 to $30
bob: calls $30
cat: folds
dan: raises $50 to $80 and is all-in
ann: calls $50
bob: calls $50
*** FLOP *** [2c 7d 9h]
ann: bets $1,170.50 and is all-in
bob: calls $120 and is all-in
Uncalled bet ($1,050.50) returned to ann
*** TURN *** [2c 7d 9h] [3s]
*** RIVER *** [2c 7d 9h 3s] [Kc]
*** SHOW DOWN ***
ann: shows [Qs Qd] (a pair of Queens)
bob: shows [Jh Jd] (a pair of Jacks)
ann collected $239 from side pot
dan: shows [Ah Kh] (a pair of Kings)
dan collected $243 from main pot
*** SUMMARY ***
Total pot $485 Main pot $243. Side pot $239. | Rake $3
Board [2c 7d 9h 3s Kc]
Seat 1: ann showed [Qs Qd] and won ($239) with a pair of Queens
Seat 2: bob (button) showed [Jh Jd] and lost with a pair of Jacks
Seat 4: cat (small blind) folded before Flop
Seat 6: dan (big blind) showed [Ah Kh] and won ($243) with a pair of Kings
"""

TOURNAMENT_HAND = """\
Poker Hand #TM4100000023: Tournament #9001, $25 Bounty Night Hold'em No Limit - Level6(500/1,000(125)) \
- 2025/05/04 21:00:00
Table '12' 8-max Seat #5 is the button
Seat 2: 7f3a (40,000 in chips)
Seat 3: Hero (12,500 in chips)
Seat 5: c01d (9,000 in chips, $12.50 bounty)
Hero: posts the ante 125
7f3a: posts the ante 125
c01d: posts the ante 125
7f3a: posts small blind 500
Hero: posts big blind 1,000
*** HOLE CARDS ***
Dealt to 7f3a
Dealt to Hero [8c 8d]
Dealt to c01d
c01d: raises 1,200 to 2,200
7f3a: folds
Hero: calls 1,200
*** FLOP *** [8s 4d 2h]
Hero: bets 1,500
c01d: folds
Uncalled bet (1,500) returned to Hero
*** SHOWDOWN ***
Hero collected 5,275 from pot
*** SUMMARY ***
Total pot 5,275 | Rake 0 | Jackpot 0 | Bingo 0
Board [8s 4d 2h]
Seat 3: Hero (big blind) won (5,275)
"""


def make_hand_history(lines, stacks=(100, 100, 100, 100), game="Hold'em No Limit (1/2)", button_number=4):
    """`lines` are separated by `; `, and the players are a, b, c and so on from seat 1."""
    seats = [f"Seat {index + 1}: {'abcdef'[index]} ({stack} in chips)" for index, stack in enumerate(stacks)]
    header = [f"PokerStars Hand #1: {game} - 2025/05/04", f"Table 'T' Seat #{button_number} is the button"]
    return "\n".join([*header, *seats, *lines.split("; "), "*** SUMMARY ***", ""])


def _format_cards(cards):
    return "[" + " ".join(cards[index : index + 2] for index in range(0, len(cards), 2)) + "]"


def _format_streets(board, first_street, last_street):
    for street in range(first_street, last_street + 1):
        start, end = (2 * size for size in rules.BOARD_CARD_COUNTS[street - 1 : street + 1])
        groups = " ".join(_format_cards(cards) for cards in (board[:start], board[start:end]) if cards)
        yield f"*** {('FLOP', 'TURN', 'RIVER')[street - 1]} *** {groups}"


def format_hand(validated_game):
    """Format a validated `play_random_hand` game as PokerStars does, with players p0, p1 and so on."""
    record, states = validated_game.replay.record, validated_game.replay.states
    seats, posts = range(len(record.stacks)), record.posts or get_default_posts(record)
    game = "Limit - Level I (10/20)" if record.rules.fixed_limit else "No Limit - Level I (5/10)"
    lines = [
        f"PokerStars Hand #1: Tournament #2, $1+$0.10 USD Hold'em {game} - 2025/05/04 18:30:00 ET",
        f"Table '2 1' 10-max Seat #{record.button + 1} is the button",
        *(f"Seat {seat + 1}: p{seat} ({record.stacks[seat]} in chips)" for seat in seats),
    ]
    dead_posts = record.dead_posts or [0] * len(seats)
    antes = [min(record.ante + dead_posts[seat], record.stacks[seat]) for seat in seats]
    lines += [f"p{seat}: posts the ante {ante}" for seat, ante in enumerate(antes) if ante]
    for seat in get_blind_order(len(seats), record.button):
        if posts[seat]:
            name = {5: "small blind", 10: "big blind", 20: "straddle"}[posts[seat]]
            lines.append(f"p{seat}: posts {name} {posts[seat]}")
    lines.append("*** HOLE CARDS ***")
    street = rules.PREFLOP
    for row, move in zip(states, validated_game.replay.moves, strict=False):
        lines += _format_streets(record.board, street + 1, street := row[rules.STREET])
        bet = row[rules.MAX_COMMITTED] - row[rules.STREET_START_COMMITTED]
        verbs = {
            rules.FOLD: "folds",
            rules.CHECK: "checks",
            rules.CALL: f"calls {rules.get_call_amount(row)}",
        }
        verb = verbs.get(move, f"raises {move - bet} to {move}" if bet else f"bets {move}")
        lines.append(f"p{row[rules.CURRENT_SEAT]}: {verb}")
    live_seats = [seat for seat in seats if states[-1, rules.LIVE_MASK] >> seat & 1]
    if len(live_seats) > 1:
        lines += _format_streets(record.board, street + 1, rules.RIVER)
        lines += [f"p{seat}: shows {_format_cards(record.hole_cards[seat])} (a hand)" for seat in live_seats]
    payouts = [
        validated_game.points[seat] + states[-1, rules.COMMITTED + seat] + states[-1, rules.DEAD_MONEY + seat]
        for seat in seats
    ]
    lines += [f"p{seat} collected {payouts[seat]} from pot" for seat in live_seats if payouts[seat]]
    return "\n".join([*lines, "*** SUMMARY ***", ""])
