"""Three tiny clips."""

import numpy as np

from tests.recognition.test_search import spoken

LABELS = ["<pad>", "<s>", "<unk>", "|", *"THEFRYASB"]
CLIPS = {
    "one": spoken("THE FERRY", LABELS, {5: "A"}),
    "two": spoken("THE SEA", LABELS),
    "none": np.zeros((0, len(LABELS))),
}
TRUTH = {"one": "the ferry", "two": "THE SEA", "none": ""}
