import pytest


def test_swaps_a_worker_kill_and_sigterm_fail_no_other_request(engine):
    pytest.importorskip("ngh2", reason="the soak's client needs the extra [lean]")
    pytest.importorskip("opentelemetry.exporter.otlp", reason="traces need the extra [otel]")
    from tests.support.soak import CONCURRENT_CALLS, run_soak_test

    outcome = run_soak_test(engine, requests=3000, swaps=6)
    assert outcome.is_correct, outcome
    assert (outcome.swaps, outcome.half_copies) == (6, 3)
    assert outcome.lost_with_killed_worker <= CONCURRENT_CALLS
