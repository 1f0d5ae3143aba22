"""The entry point of `abduce complete`: read or mine rules, run UniKER, store the inferred facts and evaluate them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel

from abduce.graphstore.edge_types import make_edge_type
from abduce.graphstore.engine.sets import sort_unique
from abduce.graphstore.engine.splits import GRAPHS, Graph
from abduce.graphstore.store.atomic_write import write_atomically
from abduce.graphstore.store.directory import GraphStore
from abduce.model.completion.link_prediction.predictor import LinkPredictor
from abduce.model.completion.link_prediction.settings import LinkState
from abduce.model.completion.link_prediction.trainer import LinkTrainer, select_extra_state
from abduce.model.completion.uniker.chaining import compute_max_inferred_count, run_forward_chaining
from abduce.model.completion.uniker.completion import INFERRED_BY_EMBEDDING, Completion, InferredFacts, UniKERMetadata
from abduce.model.completion.uniker.embeddings import FactEmbedding
from abduce.model.completion.uniker.evaluation import LinkEvaluation, evaluate_links
from abduce.model.completion.uniker.loop import UniKERLoop
from abduce.model.completion.uniker.loop_state import FactRevision, LoopState
from abduce.model.completion.uniker.matrices import FactMatrices, decode_triples, encode_triples, is_in_sorted
from abduce.model.completion.uniker.mining import mine_rules
from abduce.model.completion.uniker.rules import Rule, format_rules, read_rules
from abduce.model.completion.uniker.settings import COMPLETE_COMMAND, UniKERSettings, get_completion_path
from abduce.model.completion.uniker.statistics import compute_rule_statistics
from abduce.model.training.checkpoints import Arrays, acquire_training_lock, get_resume_path, write_checkpoint
from abduce.model.training.loop import TrainerCallback
from abduce.model.training.resume import RunFiles, plan_resume
from abduce.model.training.weights import export_module_state

MINED_RULES_FILE = "mined-rules.tsv"


class RuleReport(BaseModel):
    """The statistics of one rule. The field names are public, as keys of `--json`."""

    rule: str
    weight: float  # from the rule file, capped at the confidence
    support: int  # on the train graph, as is the confidence
    confidence: float
    applied: bool


class CompletionReport(BaseModel):
    """The result of `abduce complete`. The field names are public, as keys of `--json`."""

    model: str
    steps: int
    rules: list[RuleReport]
    mined_rules_file: Path | None
    inferred: dict[Graph, int]
    capped: bool  # whether chaining stopped before its fixpoint
    set_aside: int  # the number of stated facts that the loop excluded as noise
    valid: LinkEvaluation | None
    test: LinkEvaluation | None


def train_uniker(
    store: GraphStore,
    rules_file: Path | None,
    settings: UniKERSettings,
    callback: TrainerCallback,
    *,
    restart: bool = False,
) -> CompletionReport:
    """Train UniKER on `store` with the rules in `rules_file`, or else with mined ones, and evaluate the result.

    An earlier completion is replaced only when this one is finished.
    """
    train_index, model_path = store.get_index("train"), get_completion_path(store.directory)
    rules, mined_rules_file = read_rules(rules_file, store) if rules_file else [], None
    with acquire_training_lock(model_path.parent, COMPLETE_COMMAND):
        train_facts = np.sort(encode_triples(train_index.to_triples(), train_index.entity_count))
        matrices = FactMatrices(train_facts, train_index.entity_count)
        if not rules_file and settings.iteration_count:
            rules = mine_rules(train_index, matrices, settings.min_confidence, settings.min_support)
            mined_rules_file = model_path.with_name(MINED_RULES_FILE)
            write_atomically(mined_rules_file, format_rules(rules, store).encode())
            callback.log(f"Rules mined into {mined_rules_file}: {len(rules):,}.")
        rule_statistics = [compute_rule_statistics(rule, matrices) for rule in rules]
        capped_rules = [statistics.cap_weight(rule) for rule, statistics in zip(rules, rule_statistics, strict=True)]
        enabled_rules = [
            capped_rule
            for rule, capped_rule in zip(rules, capped_rules, strict=True)
            if settings.iteration_count and rule.weight >= settings.min_weight
        ]

        torch.manual_seed(settings.seed)
        edge_type_count = train_index.known_edge_type_count
        network = FactEmbedding(settings, train_index.known_entity_count, edge_type_count)
        trainer, loop_state = _build_trainer(store, network, settings, enabled_rules, callback, restart=restart)
        trainer.log_start()
        # The embedding covers only train's relations. A rule about another relation still applies to the larger graphs.
        train_rules = [rule for rule in enabled_rules if max(make_edge_type(rule.head), *rule.body) < edge_type_count]
        UniKERLoop(store, train_rules, network, trainer, settings, loop_state).run()
        trainer.save()

        inferred, is_capped = _infer_facts_by_graph(store, enabled_rules, settings, loop_state.revision)
        arrays = {name: array for graph in GRAPHS for name, array in inferred[graph].to_arrays(graph).items()}
        metadata = UniKERMetadata(fingerprint=store.fingerprint, settings=settings, rules=enabled_rules)
        write_checkpoint(model_path, metadata, arrays | export_module_state(network))

    callback.log("Ranking the held-out facts.")
    valid, test = evaluate_links(store, Completion(metadata, inferred, LinkPredictor(lambda: network)))
    fired_rules = {
        enabled_rules[rule_index]
        for facts in inferred.values()
        for rule_index in sort_unique(facts.rule_indices)
        if rule_index != INFERRED_BY_EMBEDDING
    }
    return CompletionReport(
        model=settings.model,
        steps=trainer.state.step,
        rules=[
            RuleReport(
                rule=rule.render(store.vocabulary.relations.labels),
                weight=rule.weight,
                support=statistics.support,
                confidence=statistics.confidence,
                applied=rule in fired_rules
                or (rule in enabled_rules and not statistics.is_agreement_below(settings.min_agreement)),
            )
            for rule, statistics in zip(capped_rules, rule_statistics, strict=True)
        ],
        mined_rules_file=mined_rules_file,
        inferred={graph: len(facts.triples) for graph, facts in inferred.items()},
        capped=is_capped,
        set_aside=len(loop_state.revision.noisy_facts),
        valid=valid,
        test=test,
    )


def _build_trainer(
    store: GraphStore,
    network: FactEmbedding,
    settings: UniKERSettings,
    rules: list[Rule],
    callback: TrainerCallback,
    *,
    restart: bool,
) -> tuple[LinkTrainer, LoopState]:
    """Return a trainer for `network` and the loop's state, both restored from the saved run if it can resume.

    Changing `settings` or `rules` is the normal way to try another model, so it restarts the run without an error.
    """
    state_path, rules_text = get_resume_path(get_completion_path(store.directory)), format_rules(rules, store).encode()

    def find_input_change(saved: LinkState, arrays: Arrays) -> str | None:
        """Describe how the settings or rules differ from those of the `saved` state and its `arrays`, if they do."""
        saved_values = UniKERSettings.model_validate(saved.settings).get_fixed_settings()
        if names := [name for name, value in settings.get_fixed_settings().items() if value != saved_values[name]]:
            return f"The settings ({', '.join(names)}) have changed"
        has_same_rules = LoopState.from_arrays(select_extra_state(arrays)).rules_text == rules_text
        return None if has_same_rules else "The rules have changed"

    # The report needs the loop's state, so a model without a state file does not count as an earlier run.
    files = RunFiles(COMPLETE_COMMAND, state_path, LinkState)
    plan = plan_resume(settings.model, store, files, callback.log, restart=restart, find_input_change=find_input_change)
    loop_state = LoopState.from_arrays(select_extra_state(plan.arrays)) if plan.state else LoopState(rules_text)
    trainer = LinkTrainer(
        settings.model,
        network,
        settings,
        plan,
        fingerprint=store.fingerprint,
        state_path=state_path,
        callback=callback,
        export_extra_state=loop_state.to_arrays,
    )
    return trainer, loop_state


def _infer_facts_by_graph(
    store: GraphStore, rules: Sequence[Rule], settings: UniKERSettings, revision: FactRevision
) -> tuple[dict[Graph, InferredFacts], bool]:
    """Chain `rules` on each graph of `store` separately, after applying the loop's `revision` to its stated facts.

    Returns the inferred facts by graph, and whether the cap stopped chaining on any graph.
    """
    entity_count, train_entity_count = store.entity_count, store.get_index("train").known_entity_count
    added_facts, dropped_facts, noisy_facts = (
        encode_triples(decode_triples(codes, train_entity_count), entity_count)
        for codes in (revision.added_facts, revision.dropped_facts, revision.noisy_facts)
    )
    excluded_facts = sort_unique(np.append(dropped_facts, noisy_facts))
    rule_weights = np.array([rule.weight for rule in rules], dtype=np.float32)
    inferred, is_capped = {}, False
    for graph in GRAPHS:
        stated_facts = np.sort(encode_triples(store.get_index(graph).to_triples(), entity_count))
        result = run_forward_chaining(
            sort_unique(np.append(stated_facts[~is_in_sorted(stated_facts, noisy_facts)], added_facts)),
            entity_count,
            rules,
            compute_max_inferred_count(len(stated_facts), settings.max_inferred_ratio),
            excluded_facts=excluded_facts,
            min_agreement=settings.min_agreement,
        )
        is_new = ~is_in_sorted(added_facts, stated_facts)
        codes = np.append(result.codes, added_facts[is_new])
        rule_indices = np.append(result.rule_indices, np.full(is_new.sum(), INFERRED_BY_EMBEDDING, dtype=np.int32))
        scores = np.append(rule_weights[result.rule_indices], revision.added_scores[is_new])
        order = np.argsort(codes)
        triples = decode_triples(codes[order], entity_count)
        inferred[graph] = InferredFacts(triples, rule_indices[order], scores[order], entity_count)
        is_capped |= result.is_capped
    return inferred, is_capped
