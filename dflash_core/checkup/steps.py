"""The checkup's steps, in order. Those that read weights are jobs of their own, which queue and are stored as any."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dflash_core.calibration.kind import CALIBRATION
from dflash_core.calibration.request import calibration_request, starting_point
from dflash_core.calibration.verdict import USEFUL_LENGTH
from dflash_core.checkpoint.digest import checkpoint_digest
from dflash_core.checkup.earlier import earlier_run
from dflash_core.checkup.facts import CheckupFacts, Replayed, Step, StepState
from dflash_core.checkup.request import CheckupRequest, fields_to_calibrate, installed_servers
from dflash_core.checkup.serving import Serving
from dflash_core.checkup.shared import checkup_report
from dflash_core.checkup.verdict import Outcome, outcome_of
from dflash_core.choosing.kind import CHOICE, choice_request
from dflash_core.engines.asking.ask import known_answer
from dflash_core.engines.registry import REPLAY, ask_servers
from dflash_core.engines.serving import EXPORTED, servers_reading
from dflash_core.errors import InputError, LensError
from dflash_core.export.export import destination_for, write_export
from dflash_core.export.layouts import Format
from dflash_core.families.mtp.head import own_head
from dflash_core.families.reading import read_drafter
from dflash_core.finding import NOTE, Finding, errors, worst_first
from dflash_core.formatting import plural
from dflash_core.jobs.job import require_finished
from dflash_core.jobs.kind import JobKind, Request, Result
from dflash_core.jobs.launch import start_job
from dflash_core.jobs.store_reporter import StoreReporter
from dflash_core.limits import MAX_DRAFTS
from dflash_core.pair.export_mark import GGUF_WEIGHTS
from dflash_core.pair.pair import ConfiguredPair, Pair
from dflash_core.parsing.jsonfile import JsonFile
from dflash_core.review.answer import Answer
from dflash_core.review.review import review_config
from dflash_core.review.runnable import FaultyConfigError
from dflash_core.review.with_answers import review_with_answers
from dflash_core.runs.contender import Contender, method_inside, open_first_drafter
from dflash_core.runs.request import Method
from dflash_core.sharing.formats import as_model_card
from dflash_core.sharing.privacy import renamed
from dflash_core.store.run_record import Run, Status
from dflash_core.weights.kind import WEIGHTS, cached_run
from dflash_core.weights.request import weights_request

Done = tuple[StepState, str]
CONDITIONS = {"engine_version", "hardware", "dtype", "traced_by", "trace_source", "target_sha256", "weights"}


class Checkup:
    def __init__(self, request: CheckupRequest, reporter: StoreReporter) -> None:
        self.request, self.reporter, self.facts = request, reporter, CheckupFacts()
        self.pair, self.config = open_first_drafter(request)
        self.unnamed, self.name = renamed(self.pair), ""
        self.run_of_step: int | None = None
        self.answers: dict[str, Answer] = {}
        self.value_findings: list[Finding] = []

    def run(self) -> None:
        self._take("Review", self._review)
        self._take("Weights", self._read_weights)
        self._take("Calibration", self._calibrate)
        self._take("Replay", self._replay)
        if self._drafts_poorly_uncalibrated():
            before = self.config.spec
            self._take("Calibration", lambda: self._calibrate(anyway=True))
            if self.config.spec != before:
                self._take("Replay", self._replay)
        self._take("Engines", self._ask_engines)
        serving = Serving(self.request, self.unnamed, self.config)
        refusals = list(serving.refusals())
        is_refused_by_all = len(refusals) == len(servers_reading(serving.layout)) or bool(errors(self.value_findings))
        self._record(is_judged=True, refused_by=refusals, is_refused_by_all=is_refused_by_all)
        self._take("Memory", self._plan)
        self._take("Export", self._export)

    def _take(self, name: str, step: Callable[[], Done]) -> None:
        """Whatever keeps one step from running, the next is tried."""
        self.name, self.run_of_step = name, None
        self.reporter.stage(name)
        try:
            state, text = step()
        except LensError as error:
            if self.reporter.is_ending:
                raise
            is_refusal = isinstance(error, InputError | FaultyConfigError)
            state, text = StepState.SKIPPED if is_refusal else StepState.FAILED, str(error)
        review = review_with_answers(self.unnamed, self.config, self.answers)
        said = {each.message for each in review.findings}
        by_review = [replace(f, consequence="") if f.accounts_for_weights else f for f in review.findings]
        steps = {each.name: each for each in self.facts.steps}
        steps[name] = Step(name=name, state=state, text=text, run=self.run_of_step)
        self._record(
            steps=list(steps.values()),
            config=self.config.document,
            findings=worst_first([*by_review, *(f for f in self.value_findings if f.message not in said)]),
            verdicts=review.verdicts,
        )

    def _record(self, **values: Any) -> None:
        self.facts = self.facts.model_copy(update=values)
        self.reporter.add_facts(CheckupFacts(**values))

    def _result(
        self, kind: JobKind[Request, Result], request: Request, earlier: Run | None
    ) -> tuple[StepState, Result]:
        if earlier and earlier.status is Status.FINISHED:
            self.run_of_step, run = earlier.id, earlier
        else:
            job = start_job(kind, request, self.reporter.api_key)
            self.run_of_step, self.reporter.before_ending = job.run_id, job.stop
            require_finished(run := job.wait(lambda stage, done: self.reporter.stage(f"{self.name}: {stage}", done)))
        self._record(**{name: value for name in CONDITIONS if (value := getattr(run.facts, name))})
        for note in run.facts.notes:
            self.reporter.note(note)
        return StepState.REUSED if run is earlier else StepState.DONE, kind.result(run.id)

    def _review(self) -> Done:
        given, self.config = self.request.own_config, starting_point(self.pair, self.config)
        found = review_config(self.unnamed, self.config)
        if given:
            drafter = read_drafter(self.unnamed.drafter.checkpoint, JsonFile("config.json", given))
            as_it_stands = review_config(Pair(drafter, self.unnamed.target))
            left = {(each.field, each.message) for each in found}
            self._record(
                mended=[f for f in as_it_stands if f.severity is not NOTE and (f.field, f.message) not in left]
            )
        counts = [plural(sum(each.severity == name for each in found), name) for name in ("error", "warning")]
        mended = f", after mending {plural(len(self.facts.mended), 'fault')}" if self.facts.mended else ""
        return StepState.DONE, f"{', '.join(counts)} and {plural(len(self.config.guessed), 'guessed field')}{mended}."

    def _read_weights(self) -> Done:
        request = weights_request(self.pair.drafter.checkpoint, None)
        state, stored = self._result(WEIGHTS, request, cached_run(request))
        assert stored.report
        self.value_findings = stored.report.findings
        self._record(drafter_sha256=checkpoint_digest(self.pair.drafter.checkpoint, self.reporter.stage))
        return state, stored.report.verdict

    def _require_sound_values(self) -> None:
        if errors(self.value_findings):
            raise InputError("The drafter's weights are broken.")

    def _calibrate(self, anyway: bool = False) -> Done:
        if not (anyway or fields_to_calibrate(self.config)):
            return StepState.NOT_NEEDED, "No setting that it searches is guessed."
        self._require_sound_values()
        request = calibration_request(self.pair, self.config, **self.request.job_fields)
        state, stored = self._result(CALIBRATION, request, earlier_run(CALIBRATION, request, self.pair))
        found = stored.found
        assert found
        if found.is_trusted:
            self.config = found.applied_to(self.config)
        self._record(calibration=found)
        return state, found.verdict

    def _drafts_poorly_uncalibrated(self) -> bool:
        """A stated config can be wrong too."""
        replayed, calibration = self.facts.replayed, next(s for s in self.facts.steps if s.name == "Calibration")
        is_poor = bool(replayed) and replayed[0].acceptance_length.value < USEFUL_LENGTH
        return is_poor and calibration.state is StepState.NOT_NEEDED

    def _replay(self) -> Done:
        self._require_sound_values()
        self._record(replayed=[])
        target, drafts = self.pair.target, min(Contender.of(self.pair, self.config).usual_drafts, MAX_DRAFTS)
        why_no_mtp = REPLAY.why_no_mtp(self.unnamed.target)
        methods = [Method.NGRAM] if why_no_mtp else [method_inside(target), Method.NGRAM]
        options = self.request.job_fields | {"engine": REPLAY.name, "draft_lengths": [drafts]}
        request = choice_request(target, [ConfiguredPair(self.pair, self.config), *methods], **options)
        state, results = self._result(CHOICE, request, earlier_run(CHOICE, request, self.pair))
        own_method = self.config.family.method
        replayed = [
            Replayed(
                name={own_method: "this drafter", Method.NGRAM: "n-gram lookup"}.get(each.variant.method, "MTP"),
                drafts=each.variant.drafts,
                acceptance_length=each.acceptance_length,
                by_position=each.by_position,
                standing=results.standings.get(each.variant),
            )
            for each in sorted(results.summaries, key=lambda each: each.variant.method != own_method)
            if each.acceptance_length
        ]
        if not replayed:
            raise InputError("No answer of the target was long enough for one step of drafting.")
        self._record(replayed=replayed)
        lengths = ", ".join(f"{each.name} {each.acceptance_length.text()}" for each in replayed)
        no_mtp = f" MTP is left out. {why_no_mtp}" if own_head(target).layers else " The target has no MTP head."
        return state, f"Acceptance length: {lengths}." + (no_mtp if why_no_mtp else "")

    def _ask_engines(self) -> Done:
        if not (servers := installed_servers(self.pair)):
            raise InputError("No engine that reads this drafter is installed, so each verdict is by our rules.")
        were_asked = all(known_answer(server, self.pair, self.config) for server in servers)
        self.answers = ask_servers(self.pair, self.config, [server.name for server in servers], self.reporter.stage)
        verdicts = review_with_answers(self.unnamed, self.config, self.answers).verdicts
        said = " ".join(
            f"{each.label}: {each.summary.rstrip('.')}." for each in verdicts if each.engine in self.answers
        )
        if all(answer.unknown_because for answer in self.answers.values()):
            return StepState.SKIPPED, said
        return StepState.REUSED if were_asked else StepState.DONE, said

    def _plan(self) -> Done:
        serving = Serving(self.request, self.unnamed, self.config)
        self._record(plans=serving.planned, plan_basis=serving.basis)
        answers = ", ".join(f"{each.engine.label} {each.answer}" for each in serving.plans)
        return StepState.DONE, f"{answers}. {serving.basis}"

    def _export(self) -> Done:
        """Guesses are never exported unasked: in a folder of their own they would look like facts."""
        serving, outcome = Serving(self.request, self.unnamed, self.config), outcome_of(self.facts)
        is_guessed = bool(fields_to_calibrate(self.config)) and outcome is not Outcome.READY
        if outcome is Outcome.FAULTY or (is_guessed and outcome is not Outcome.UNKNOWN):
            raise InputError("There is no config to trust, so nothing is exported and no command is given.")
        as_it_is = None if self.request.export else serving.as_it_is
        if as_it_is or is_guessed or self.pair.drafter.checkpoint.why_unrunnable:
            self._give_command(serving, as_it_is or EXPORTED)
            if as_it_is:
                return StepState.NOT_NEEDED, "A server loads the drafter as it is."
            cause = "Its config is guessed" if is_guessed else "It has no weights here"
            raise InputError(f"{cause}, so it is not exported. Put an export's path for {EXPORTED}.")
        folder = serving.export_folder()
        served = folder / GGUF_WEIGHTS if serving.layout is Format.GGUF else folder
        self._give_command(serving, EXPORTED)
        if not (is_there := serving.is_exported_to(folder)):
            run = replace(self.reporter.load_run(self.reporter.run_id), status=Status.FINISHED)
            readme = as_model_card(checkup_report(run, self.request))
            destination = destination_for(self.pair, folder, overwrite=False)
            write_export(self.pair, self.config, destination, serving.layout, self.reporter.stage, readme=readme)
        self._give_command(serving, str(served))
        return StepState.REUSED if is_there else StepState.DONE, f"{served} has the drafter, its config and a README."

    def _give_command(self, serving: Serving, drafter: str) -> None:
        self._record(served=None if drafter == EXPORTED else drafter)
        try:
            self._record(command=serving.command(drafter), shared_command=serving.shared_command(drafter))
        except InputError as error:
            self._record(why_no_command=str(error))
