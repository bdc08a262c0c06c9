"""Forces the Triton launchers to use one kernel form for every problem size."""

from dataclasses import replace

from rvs_fast.ops.triton import tiles

FORMS = ["resident", "streamed", "layered"]


def force_form(form, device, monkeypatch):
    """Patch both planners to return plans of `form`, one of `FORMS`, until the test ends."""

    def wrap_planner(planner):
        def select_plan(sizes, large_batch, capability, precision, *point_count):
            plan = planner(sizes, large_batch, capability, precision, *point_count)
            if device == "cuda":
                return replace(plan, form=form, layer_rows=64 if form == "layered" else plan.rows)
            # The interpreter's run time depends on the number of tiles, not on their size.
            rows = 1024 if large_batch else 64
            if form == "resident" and point_count:  # An InfoNCE tile holds whole states.
                rows = max(64, 1 << point_count[0].bit_length())
            padded_width = max(32, 1 << (plan.width - 1).bit_length())
            return replace(
                plan,
                form=form,
                rows=rows,
                layer_rows=2 * rows if form == "layered" else rows,
                block_size=padded_width if form == "resident" else max(32, padded_width // 2),
            )

        return select_plan

    monkeypatch.setattr(tiles, "LARGE_BATCH_THRESHOLD", 1024)
    monkeypatch.setattr(tiles, "plan_langevin", wrap_planner(tiles.plan_langevin))
    monkeypatch.setattr(tiles, "plan_infonce", wrap_planner(tiles.plan_infonce))
