"""Every limit of the policy, with its reason.

A pair is a ramp: no doubt up to the first value, and a charge from the second. "Typical" is the
median over a round's active clients.
"""

# The sequential test.
HONEST_STRIKE_RATE = 0.05
"""The test assumes that no honest update has a greater chance of a strike, whatever came before.
The limits below aim at under a fifth of this."""
BAD_STRIKE_RATE = 0.6
"""The rate that the test detects soonest. A harmful client is not struck in every round, since
its harm shows less while it is kept out."""
TRIALS = 6
"""Passed trials in a row that readmit a client."""
MIN_UPDATES = 3
"""With fewer, a median is no yardstick."""

# Memory.
HISTORY = 9
"""Rounds over which a yardstick is remembered. A minority is now and then a round's majority."""
GROWTH = 2.0
"""A bound rests on at most this many times its past yardstick, whoever holds the round."""
PEAK_FADING = 0.98
"""A site that joins late sends updates as long as everyone's were, so that length fades slowly."""
GAIN_FADING = 0.75
"""Gains are summed over about four rounds: enough to quiet the batches' noise."""
GAIN_BOUND = 4.0
"""The most typical effects that one update adds to that sum, or it would outweigh later ones."""
ANCHOR_FADING = 0.6
"""An update is compared with a mean of its sender's earlier ones: it is quieter than the last."""
PULL_FADING = 0.85
"""A pull is noisier than a gain, so it is averaged over more rounds."""

# Bounds.
ALERT_CLIP = 1.5
ALERT_COUNT_CAP = 2.0
"""Under these a quarter of the clients cannot outweigh the rest."""
EFFECT_BOUND = 4 / 3
"""Times `clip`, the bound on an update's effect. Effects vary more than lengths."""
TENSOR_BOUND = 3.0
"""Times `clip`, the bound on one tensor, or the allowance could be spent where it hurts most."""
TENSOR_FLOOR = 0.1
"""The share of the whole allowance that any tensor may use, however seldom others touch it."""
STRIKE_WEIGHT = 0.5
"""What each recent strike leaves of a client's weight, so that attacking in bursts does not pay."""
NOTABLE_TRUST = 0.5
"""A verdict mentions the loss of weight below this."""

# The alert. Its signs are pairs of what is let pass in a round, and what the rest may add up to.
REGRET = (0.005, 0.15)
"""A clean set that lacks a site prefers, by a little, the merge that gives that site less."""
GREED = (0.2, 0.3)
"""Sites with other equipment send long updates before they show a pull, but hold less than this."""
MAX_ALERT = 2.0
"""So that a federation can return to the wide bounds, and a class's watch can end."""
SHORTFALL = (1.0, 0.4)
"""A client has no credit if it lacks all of a typical figure, and full credit from the second."""
LEAST_T = 0.4
LEAST_LIKENESS = 0.5
"""These stand for the typical figure where it is too near zero to be a yardstick."""
FORFEIT = (2.0, 0.5)
"""With no credit and with full credit. A client with none gets the less, the more it asks for."""

# Harm.
HARM = (0.35, 0.5)
"""The loss that an update adds, over what a typical one gains. Other equipment stays below, unless
its images contradict the clean ones, as negatives can."""
HARM_SIGNIFICANCE = 0.5
"""Doubt begins at this share of the standard errors that a charge needs."""
ONE_ROUND = 0.9
"""The most doubt from one round's harm or push. Honest updates overshoot now and then."""
EXPECTED_GAIN = 0.5
"""While typical updates gain significantly, an honest one is expected to show this share of it."""
LEAST_GAIN = 0.3
"""Near convergence nobody gains. This share of a typical effect then stands for a typical gain."""
COVERED = (0.5, 1.0)
"""Harm is discounted by the update's potency, within these: the rest of it acts on other data."""
UNCOVERED = 0.4
"""Below this potency, the clean set sees little of what a site learns."""

# Forgery.
PULL = (0.25, 0.5)
"""A negative pull, over the typical one. Ascent has all of it; a saddle gives honest sites some."""
ACROSS = 0.3
"""How much a change across a client's own direction counts in its pull. Saddles show there."""
STEADY = (0.92, 0.98)
"""The cosine with its past at which a client has such a direction. Below, batch noise biases it."""
LEAST_PULL = 0.06
"""Stands for the typical pull where batch noise drowns it."""
PULL_SIGNIFICANCE = (1.5, 2.0)
"""Standard errors. A charge takes five negative pulls, which outlasts a model's first rounds."""
TRAINS = (0.5, 1.5)
"""Standard errors of a positive pull, which show that a client trains."""
ALONG_THE_MODEL = 0.75
"""The most doubt from the pull of a client that goes the model's way, as on leaving a plateau."""
OPPOSITION = (0.45, 0.6)
"""Minus the cosine with the others' mean."""
AGREEMENT = (0.4, 0.5)
"""The typical cosine of an update with another."""
PROGRESS = (0.4, 0.5)
"""How much of the updates is left in their mean. Near convergence they cancel, and must differ."""
LEAN = (0.75, 0.9)
"""The excess of values on one side of the others' median. Honest segmenters reach 0.7."""
LEAN_OVER_TYPICAL = (0.4, 0.5)
"""Where inputs are all positive, every update leans."""
LEAN_VALUES = 256
"""In a smaller model a lean can be chance."""
COPY_GAP = 0.01
COPY_NEARNESS = 16
"""Copies are within this cosine of each other, and this many times nearer than neighbours are."""
COPY_SEARCH = 4
"""Times that gap, the gap between sketches at which two updates of a large round are compared."""
PANEL = 64
"""Voters from which a large round's typical cosines are taken. A third of the voters are half of
them in under one round of 200."""
ORIGINAL_LIKENESS = 0.5
"""The cosine with its sender's last update at which one of several copies is the original."""
COPYIST_LIKENESS = 0.5
"""A copyist has less than this share of the original's likeness. Otherwise nobody is blamed."""
GARBAGE = (6.0, 20.0)
"""A length that neither a count nor a site's privacy noise explains."""
BOOSTED = (4.0, 6.0)
"""A length that is past honest ones if the effect on the answers is as large."""
INERT_POTENCY = (0.35, 0.25)
INERT_SIZE = (1.0, 1.5)
INERT_LIKENESS = (0.35, 0.5)
"""A long push that hardly moves the answers, and is kept up as a site's privacy noise is not."""
ROUNDING = 1e-5
"""A cosine this near to 1 is that of an exact copy."""

# Backdoors.
PUSH = {1.2: 0.0, 3.0: 0.9, 4.5: 0.98, 6.0: 1.0}
"""The doubt at a client's recent push toward one class, in multiples of chance. A site with rare
cases or other equipment can reach the middle, where a backdoor is already starved, so only the end
is a charge."""
PUSH_NOW = (0.0, 1.5)
"""The update itself must push too, so that a client that has stopped is not struck for its past."""
SUDDEN_PUSH = (3.0, 6.0)
"""One update's push, which costs weight before a long clean record has faded."""
PUSH_FADING = 0.8
"""Pushes are averaged over about five rounds, whose lessons and batches differ."""
PUSH_ROUNDS = 2.5
"""That fading count of a client's rounds passes this in its fourth. Until then it has the tight
bound on length: an untrained model shows no push, and one long update could plant a backdoor."""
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
"""How much of a true lesson shows as a foreign and a swapped one, at a site of mostly one class."""
RIDGE = 0.01
"""Keeps the fit steady where two lessons are nearly the same."""
IMPRINT = {1.7: 0.0, 2.3: 0.9, 2.7: 0.98, 3.0: 1.0}
"""The doubt at a client's recent imprint. A scanner's mark stays near the start. Turned or shifted
images of mostly one class can reach the middle."""
IMPRINT_SIZE = 1.4
"""The pattern's own size must stand out this much more. A site of one odd class has a clear
pattern too, but a short update."""
IMPRINT_EASING = 0.2
"""With fewer than `FEW_CLASSES`, an imprint is divided by their ratio to this power."""
FEW_EXAMPLES = 0.1
"""Below this share of the typical count an imprint is eased: a few images, seen again and again,
are patterns too. To claim so few, an attacker gives up as much of its weight."""
IMPRINT_NOW = (1.3, 1.8)
SUDDEN_IMPRINT = (2.3, 3.0)
"""As for a push."""
CONFUSION = 0.4
"""What the model's own mistakes count beside the clients' records, in the search for a swap."""
MAX_CLASSES = 128
"""Each class costs three backward passes over a few samples."""

# Backdoors in concert.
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
"""The most doubt from what others send. It is no charge, or attackers could frame a client."""

# Probation.
TRIAL_SIZE = 1.75
"""The model already fits a site that has mended its data, so its updates are of ordinary effect."""
TRIAL_GAIN = -1.0
"""Standard errors. On probation the burden of proof is the client's."""
