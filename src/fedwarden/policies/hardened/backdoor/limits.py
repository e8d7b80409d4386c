"""The tuned numbers of the signal `backdoor`, each with its reason.

A pair is a ramp: a score of 0 up to the first value, and of 1 from the second.
"""

ONE_ROUND = 0.9
"""The highest score that one round's evidence gives. Honest updates overshoot now and then."""
FIRST_CLIP = 1.5
"""The bound on a new client's norm, in medians that its count explains."""
MAX_WATCH = 2.0
"""The most that a class's cumulative sum holds, so that it can fall again."""

# One client's evidence.
PUSH = {1.2: 0.0, 3.0: 0.9, 4.5: 0.98, 6.0: 1.0}
"""The score at a client's recent push toward one class, in multiples of chance. A site with rare
cases or other equipment can reach the middle, where a backdoor is already starved, so only the end
is a strike."""
PUSH_NOW = (0.0, 1.5)
"""The update itself must push too, so that a client that has stopped is not struck for its past."""
SUDDEN_PUSH = (3.0, 6.0)
"""One update's push, which costs weight before a long clean record has faded."""
PUSH_FADING = 0.8
"""Pushes are averaged over about five rounds, whose probes and batches differ."""
PUSH_ROUNDS = 2.5
"""That fading count of a client's rounds passes this in its fourth. Until then it has the bound
`FIRST_CLIP`: an untrained model shows no push, and one long update could plant a backdoor."""
LEAST_CHANCE = 0.02
"""The push that an update's own batches give it, however large the clean set."""
SCATTER = 0.8
"""Chance is at least this much of a client's own scatter over the classes, the largest aside."""
UNSEEN = 4.0
"""Once a class is learnt, a site trains on rare cases of it that look like other classes. The clean
set may have missed about this many errors' worth of them."""
FEW_CLASSES = 10
"""With fewer, an update has fewer directions, and more of it falls on each by chance."""
SPILL = (0.5, 0.15)
"""How much of a true probe shows as a foreign and a swapped one, at a site of mostly one class."""
IMPRINT = {1.7: 0.0, 2.3: 0.9, 2.7: 0.98, 3.0: 1.0}
"""The score at a client's recent imprint. A scanner's mark stays near the start. Turned or shifted
images of mostly one class can reach the middle."""
IMPRINT_SIZE = 1.4
"""The pattern's own size must stand out this much more. A site of one odd class has a clear
pattern too, but a short update."""
IMPRINT_EASING = 0.2
"""With fewer than `FEW_CLASSES`, an imprint is divided by their ratio to this power."""
FEW_EXAMPLES = 0.1
"""Below this share of the median count an imprint is eased: a few images, seen again and again,
are patterns too. To claim so few, an attacker gives up as much of its weight."""
IMPRINT_NOW = (1.3, 1.8)
SUDDEN_IMPRINT = (2.3, 3.0)
"""As for a push."""
CONFUSION = 0.4
"""What the model's own mistakes count beside the clients' records, in the search for a swap."""
MAX_CLASSES = 128
"""Each class costs three backward passes over a few samples."""

# Collusion.
SEVERAL = 1 / 8
"""This share of a round's clients, and at least two. Among many, a few always agree by chance."""
SHARED_PUSH = (1.0, 1.5)
"""The push that several honest clients share in a round, and what the rest may add up to."""
WATCH_DECLINE = 0.13
"""The most that a round takes off that sum. Colluders do not all take part in every round."""
WATCHED_PUSH = (0.3, 1.5)
"""Toward a class that attackers push, honest clients are at about 0."""
TWIN_IMPRINT = (1.2, 1.7)
TWIN_COSINE = (0.88, 0.94)
"""The patterns of sites that share other equipment seldom pass the first, and not for long."""
CONCERT_RECORD = (0.5, 10.0)
"""What a client may show in a round with no lasting effect, and the most that the rest sums to."""
LASTING_CONCERT = (0.5, 2.0)
"""That sum keeps the weight off while the signs waver, or what leaks through would end them."""
IN_CONCERT = 0.98
"""The most score from what others send. It is no strike, or attackers could frame a client."""
