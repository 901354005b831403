"""With no reference to score against: how near each row comes to the bank that guided."""

from collections.abc import Sequence

from ..banks.bank import load_bank
from ..banks.inspection import similarity
from ..encoders import reload_encoder
from ..metrics.estimate import Estimate
from ..runs.plan import Plan
from ..settings.guidance import SHIPPED_BANKS, Guidance
from ..system.progress import Progress
from .results import Comparison


def add_nearness(comparison: Comparison, plans: Sequence[Plan], progress: Progress) -> None:
    """To the first guided row's bank. A finished run names its bank only if that is a shipped one."""
    stored = [row.run.record for row in comparison.rows if row.run and row.run.record.get("outcome")]
    shipped = [name for record in stored if (name := record["settings"]["prototypes"]) in SHIPPED_BANKS]
    wanted: Guidance | None = next((plan.guidance for plan in plans if plan.guidance), None)
    if wanted is None and not shipped:
        for row in comparison.rows:
            if row.run and (outcome := row.run.record.get("outcome")):
                row.nearness, comparison.real_nearness = Estimate(outcome["nearness"]), outcome["real_nearness"]
        return
    wanted = wanted or Guidance(prototypes=load_bank(shipped[0]))
    bank, hardware = wanted.prototypes, plans[0].hardware if plans else None
    encoder = reload_encoder(
        bank.encoder, wanted.encoder, wanted.encoder_weights, hardware, comparison.rows[0].images.is_small
    )
    for row in comparison.rows:
        row.nearness = Estimate.mean_of(similarity(row.images, bank, encoder, progress=progress))
    comparison.real_nearness = bank.real_nearness and bank.real_nearness[0]
