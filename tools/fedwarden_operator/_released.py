"""Where this package's released names live today."""

from fedwarden.config.aliases import keep

keep(
    modules={},
    names={
        "fedwarden_operator.story": {
            "split_evidence": "fedwarden_operator.evidence:split_evidence"
        },
        "fedwarden_operator.view": {"project": "fedwarden_operator.embeddings:project"},
    },
)
