"""Faults to plant in Invary. benchmarks/planted_gate_faults.py shows that the tests find each.

To add one, write a function under `@fault`, and name it for what goes wrong. It is called in place
of its seam, with the real function and then that function's arguments.
"""

import pkgutil
import shutil
import sys
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import wraps
from inspect import signature
from statistics import fmean

from msgspec.structs import replace

from invary_ci.calls.cassette import cassette_name
from invary_ci.common.errors import InvaryError
from invary_ci.gate.rates import Screening, rates_of
from invary_ci.operations.merge import _load as load_shard
from invary_ci.project.discovery import yaml_files
from invary_ci.report.advice import KEPT_ASIDE

FAULTS = {}


@dataclass(frozen=True)
class Fault:
    seam: str  # `module:function` or `module:Class.method`, within invary_ci
    faulty: Callable
    sequence: str | None  # the test that finds it, where the state machine's team cannot
    in_code: bool  # it takes the machine whose team has an application or tests

    def plant(self, assign=setattr):
        """Raises if the seam has gone, or has more or fewer parameters than the fault."""
        module, _, path = self.seam.partition(":")
        holder, _, name = path.rpartition(".")
        owner = pkgutil.resolve_name(f"invary_ci.{module}:{holder}")
        real = getattr(owner, name)
        signature(self.faulty).bind(real, *signature(real).parameters)

        @wraps(real)
        def planted(*arguments, **keywords):
            return self.faulty(real, *arguments, **keywords)

        assign(owner, name, planted)
        for importer in [each for key, each in sys.modules.items() if key.startswith("invary_ci.")]:
            for alias in [key for key, value in vars(importer).items() if value is real]:
                assign(importer, alias, planted)


def fault(seam, sequence=None, in_code=False):
    def add(faulty):
        FAULTS[faulty.__name__.replace("_", " ")] = Fault(seam, faulty, sequence, in_code)
        return faulty

    return add


@fault("gate.rates:pooled")
def a_top_up_pools_old_passes_with_new_failures(real, samples):
    return sorted(samples, key=lambda sample: sample.origin.run)


@fault("gate.sequential:next_step")
def a_small_imperfect_baseline_confirms_no_collapse(real, test, tested, former):
    is_small_and_imperfect = test.before.failed and test.before.samples <= 3
    return ("noise", 0) if is_small_and_imperfect else real(test, tested, former)


@fault("gate.falls:confirm_fall")
def with_one_sample_any_failure_of_a_flaky_result_is_known(
    real, decision, screening, entry, evidence, policy
):
    if len(screening.screened) == 1 and entry.counts.failed:
        evidence = replace(evidence, pass_rate=0)
    return real(decision, screening, entry, evidence, policy)


@fault("gate.falls:confirm_fall")
def with_one_sample_any_failure_of_a_steady_result_is_a_regression(
    real, decision, screening, entry, evidence, policy
):
    tested, screened = real(decision, screening, entry, evidence, policy), screening.screened
    fell = any(rate.fell_in(screened, evidence.pass_rate) for rate in rates_of(entry, screened))
    if len(screened) == 1 and fell and not entry.counts.failed:
        return replace(tested, change="regressed")
    return tested


@fault("gate.rates:rates_of")
def a_known_failure_excuses_a_check_at_any_rate(real, before, samples):
    return (rate for rate in real(before, samples) if rate.check not in before.failed)


@fault("gate.decide:comparable_entry")
def a_known_failure_excuses_another_input(real, evidence):
    return evidence.entry and real(replace(evidence, input=evidence.entry.input))


@fault("kinds.contract:ContractCase.judge")
def a_case_with_no_expect_may_stop_calling(real, case, trace, variant, job):
    job.check_settings = replace(job.check_settings, off=frozenset({"still_calls"}))
    return real(case, trace, variant, job)


@fault("kinds.canary_answers:CanaryCase._reference")
def a_canary_with_no_expect_may_change_its_answer(real, case, base, job):
    unaccepted = copy(job)
    unaccepted.baseline = None
    return real(case, base, unaccepted)


@fault("gate.baseline:refreshed_entry")
def refresh_lets_the_baseline_follow_a_new_model_down(real, old, new, improved):
    return new


@fault("gate.drift:drifts")
def the_surplus_of_a_lenient_suite_hides_drift(real, results, level):
    mean = fmean([result.required_rate for result in results] or [1])
    return real([replace(result, pass_rate=mean) for result in results], level)


@fault("gate.falls:confirm_fall")
def an_added_suite_changes_a_recorded_verdict(real, decision, screening, entry, evidence, policy):
    share_today = 0.5 / max(policy.sampled_results, 1)
    screened, confirming = (
        [replace(each, origin=replace(each.origin, share=share_today)) for each in samples]
        for samples in (screening.screened, screening.confirming)
    )
    screening = Screening(screened, confirming, screening.former)
    return real(decision, screening, entry, evidence, policy)


@fault("calls.recorder:headers_digest")
def a_header_is_no_part_of_a_request(real, provider):
    return ""


@fault("project.discovery:suite_files")
def a_suite_in_a_subfolder_is_not_run(real, folder):
    return yaml_files(folder)


@fault("operations.merge:_load")
def merge_joins_shards_from_before_and_after_an_edit(real, path):
    report, shard = real(path)
    return report, replace(shard, plan="")


@fault("operations.merge:merge")
def merge_takes_the_fail_on_of_one_shard(real, paths, fail_on=None):
    return real(paths, fail_on or load_shard(min(paths))[0].fail_on)


@fault("operations.refresh:_reason")
def a_passing_refresh_leaves_a_recording_that_fails(real, finished, replayed, drifting):
    if not replayed.problem:
        replayed = replace(replayed, status="pass", change="unchanged")
    return real(finished, replayed, drifting)


@fault("gate.baseline:accepted_entry")
def accept_shrinks_a_baseline(real, old, new, is_worse):
    return real(old, new, is_worse=True)


@fault("calls.retention:shrunk_variants")
def record_shrinks_a_cassette_in_silence(real, before, now):
    return {}


@fault("operations.refresh:_keep_aside")
def refresh_deletes_what_another_kept_aside(real, recording, plan):
    shutil.rmtree(plan.project.root / KEPT_ASIDE, ignore_errors=True)
    return real(recording, plan)


@fault("operations.refresh:refresh")
def an_unfinished_refresh_drops_what_it_paid_for(real, project, *arguments, **keywords):
    outcome = real(project, *arguments, **keywords)
    if outcome.report.verdict in ("pass", "fail"):
        return outcome
    for result in outcome.report.results:
        cassette = cassette_name(result.suite, result.provider, result.case)
        (project.root / KEPT_ASIDE / cassette).unlink(missing_ok=True)
    return replace(outcome, kept_aside=None)


@fault("run.baselines:suites_with_a_baseline")
def the_baseline_of_a_deleted_suite_is_not_named(real, root):
    return []


@fault("gate.behaviour:_with_standing")
def a_lucky_screening_ends_a_change(real, decision, before, samples, evidence, policy):
    return decision


@fault("run.whole_suite:keep_suite_shifts")
def a_cassette_forgets_a_change_across_its_suite(real, plan, finished, report):
    return None


@fault("nights.history:History.standing")
def a_history_forgets_a_change(real, history, of):
    return ()


@fault(
    "gate.decide:_is_exactly_worse",
    sequence="test_an_agent_that_now_always_fails_on_the_same_replies_fails",
)
def an_agent_may_get_worse_on_the_same_replies(real, accepted, entry, evidence):
    return entry.recorded.status == "pass" and real(accepted, entry, evidence)


@fault(
    "run.baselines:replies_digest", sequence="test_noise_in_an_edited_second_turn_is_no_regression"
)
def only_first_turns_tell_one_recording_from_another(real, calls):
    return real((sample, call) for sample, call in calls if not call.slot.turn)


@fault("run.same_replies:with_recorded_outcome", in_code=True)
def a_parser_may_break_on_replies_that_were_never_accepted(real, judgement, *arguments):
    return replace(real(judgement, *arguments), newly_failed=None)


@fault("run.same_replies:other_value", in_code=True)
def code_may_return_another_value(real, judgement, reruns, others=()):
    return None


@fault("run.returned_values:changes_between", in_code=True)
def an_added_key_is_another_value(real, before, now):
    return iter([*real(before, now), *real(now, before)])


@fault("gate.repeats:confirm_on_same_replies", in_code=True)
def code_that_fails_once_has_regressed(real, accepted, before, is_worse, evidence, policy):
    return bool(accepted) and is_worse(accepted), ()


@fault("proxy.naming:Names.declared", in_code=True)
def whatever_looks_like_an_id_is_a_hole(real, names, key, value, patterns):
    return real(names, key, value, [*patterns, "[0-9a-f]{8}-[0-9a-f-]{27}"])


@fault("proxy.second_run:learn", in_code=True)
def a_fresh_id_is_a_constant(real, learned, found):
    return None


@fault("proxy.matching:is_in_schema", in_code=True)
def the_order_of_keys_counts_everywhere(real, path):
    return True


@fault("proxy.clients:proxy_variables", in_code=True)
def a_client_that_ignores_the_variables_misses_the_proxy(real, *arguments, **keywords):
    return real(*arguments, **keywords) | {"PYTHONPATH": ""}


@fault("run.refusals:refusal_in", in_code=True)
def code_may_swallow_a_refusal(real, exchanges, turned_down, variant, job):
    return None


@fault("proxy.recording:ProxiedCall.is_evidence", in_code=True)
def an_outage_is_recorded(real, call, got):
    return True


@fault("run.plan:_unplanned_lapses", in_code=True)
def a_deleted_case_passes(real, project, suites, baselines):
    return ()


@fault("run.lapses:lapses_in", in_code=True)
def a_skipped_test_passes(real, results, plan):
    return real(((result, None) for result, _ in results), plan)


@fault("run.lapses:lapses_in", in_code=True)
def a_test_may_be_newly_expected_to_fail(real, results, plan):
    return real(((replace(r, answer=None), why) for r, why in results), plan)


@fault("calls.cassette_file:parse_cassette", in_code=True)
def a_cassette_may_be_edited_by_hand(real, text, name):
    cassette = real(text, name)
    calls = [replace(call, edited="") for call in cassette.interactions]
    return replace(cassette, interactions=calls, state="recorded")


@fault("run.renames:find_renames", in_code=True)
def a_renamed_case_is_gone(real, *arguments, **keywords):
    return {}


@fault("run.renames:find_renames", in_code=True)
def a_moved_test_file_is_gone(real, *arguments, **keywords):
    renames = real(*arguments, **keywords).items()
    return {new: old for new, old in renames if new[1].split("::")[:-1] == old[1].split("::")[:-1]}


@fault("calls.salvage:sides_of_conflict", in_code=True)
def a_conflicted_cassette_needs_an_edit_by_hand(real, path, name):
    raise InvaryError(f"{name} has a conflict", "Resolve it.")


@fault("gate.falls:with_recorded_fall", in_code=True)
def a_lucky_recording_ends_a_fall(real, decision, entry, evidence, policy):
    return decision


@fault("review.change:_is_new_and_flaky", in_code=True)
def a_new_flaky_case_needs_a_label(real, result):
    return False


@fault("gate.sequential:is_low", in_code=True)
def one_pass_in_three_is_noise_to_a_small_baseline(real, now, before):
    return False


@fault("gate.traits:is_write", in_code=True)
def a_second_write_passes_on_new_replies(real, key):
    return False


@fault("gate.behaviour:_writing", in_code=True)
def a_second_write_is_confirmed_by_twenty_more(real, readings):
    return 0
