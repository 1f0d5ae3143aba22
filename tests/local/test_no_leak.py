"""With `graph: train`, held-out facts change nothing in a reply."""

import random

from abduce import ConclusionsRequest, HypothesesRequest, ScoreRequest
from abduce.local.graph import LocalGraph
from abduce.model.reasoner import Reasoner
from tests.support import build_store, generate_random_facts


def test_held_out_facts_do_not_affect_replies_on_train_graph(tmp_path):
    links = generate_random_facts(0, 120, 4, 900)
    train = links + [fact[::-1] for fact in links[:800] if fact[1] == "r0"] + [("e1", "birthPlace", "e2")]
    # New names that sort before the old ones, and a relation whose English text equals that of an old one.
    new_name_facts = [(f"a{n}", "birth_place" if n % 2 else "a", f"e{n}") for n in range(60)]
    rng = random.Random(0)
    observations = [["e1"], ["e2"]] + [[f"e{n}" for n in rng.sample(range(100), 6)] for _ in range(20)]
    observations += [
        [h for h, r, t in links + generate_random_facts(1, 120, 4, 200) if (r, t) == ("r0", f"e{n}")] for n in range(9)
    ]

    def collect_replies(store, graph):
        local_graph, replies = LocalGraph(Reasoner(store)), []
        for observation in observations:
            for strategy in local_graph.graph().strategies:
                reply = local_graph.handle_request(
                    HypothesesRequest(observation=observation, graph=graph, strategy=strategy)
                )
                replies.append(reply)
            for population in (None, observations[-1]):
                support_fields = {
                    "observation": observation,
                    "graph": graph,
                    "objective": "support",
                    "population": population,
                }
                replies.append(local_graph.handle_request(HypothesesRequest(**support_fields)))
            constraint_fields = {
                "counterexamples": sorted({"e7"} - set(observation)),
                "controls": {"patterns": ["2in", "2u"]},
                "evidence": True,
            }
            constraint_fields |= {"chance": len(observation) == 1, "chance_trials": 19}
            replies.append(
                local_graph.handle_request(HypothesesRequest(observation=observation, graph=graph, **constraint_fields))
            )
            hypothesis_fields = {"hypothesis": reply.hypotheses[0].hypothesis, "graph": graph}
            replies.append(local_graph.handle_request(ScoreRequest(observation=observation, **hypothesis_fields)))
            replies.append(local_graph.handle_request(ConclusionsRequest(**hypothesis_fields)))
        return [reply.model_dump_json() for reply in replies]

    with (
        build_store(tmp_path / "none", train) as train_only,
        build_store(
            tmp_path / "some",
            train,
            valid=generate_random_facts(1, 120, 4, 200),
            test=generate_random_facts(2, 120, 4, 200),
        ) as with_held_out,
        build_store(
            tmp_path / "other", train, valid=new_name_facts, test=generate_random_facts(3, 200, 6, 2000)
        ) as with_new_names,
    ):
        assert (
            collect_replies(train_only, "train")
            == collect_replies(with_held_out, "train")
            == collect_replies(with_new_names, "train")
        )
        assert collect_replies(with_held_out, "all") != collect_replies(with_new_names, "all")
