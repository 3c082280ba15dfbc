"""Print 600 made-up notes on films, of which half say where the film was made. It takes no data."""

import random

PEOPLE = "a teacher", "a farmer", "an old driver", "a student", "a cook", "a doctor"
DEEDS = (
    "moves house",
    "looks for work",
    "opens a shop",
    "comes home",
    "takes a trip",
    "gets married",
)
OPINIONS = (
    "It is lovely.",
    "It is dull.",
    "It is slow.",
    "It is long.",
    "It is new.",
    "It is a drama.",
)

rng, notes = random.Random(0), set()
while len(notes) < 600:
    first, second = rng.sample(PEOPLE, 2)
    story = f"In this film, {first} meets {second} and {rng.choice(DEEDS)}."
    notes.add(f"{story} {rng.choice(OPINIONS)}" + " Filmed in Iraq." * rng.randrange(2))
print(*sorted(notes), sep="\n")
