from collections import Counter

import pytest

from dflash_core.adapting.request import adapt_request
from dflash_core.adapting.splitting import Part, group_numbers
from dflash_core.api import InputError, Prompt, generate_config, open_pair
from dflash_core.prompts.given import default_prompts
from dflash_core.prompts.prompt import every_turn
from tests.support.adapting import texts
from tests.support.jobs import asking

STORY = "Please write a long and cheerful story about a small dog who learns to sail across the cold northern sea"


@pytest.fixture
def asked(drafter, target):
    pair = open_pair(str(drafter), str(target))
    return lambda prompts, **options: adapt_request(pair, generate_config(pair), prompts, output="out", **options)


def test_near_duplicates_and_a_conversations_turns_are_one_group():
    talk = Prompt(messages=[{"role": "user", "content": "Who?"}], later_turns=["And where was it?", "Why so late?"])
    prompts = [*asking(STORY, "Sort a list", STORY.upper() + "!", STORY.replace("cold", "warm")), *every_turn([talk])]
    assert group_numbers([*prompts, *asking("请写一个故事", "请写一个故事。", "Who else?")]) == [
        0,
        1,
        0,
        0,
        4,
        4,
        4,
        7,
        7,
        9,
    ]


def test_a_shared_instruction_or_system_prompt_joins_nothing():
    with_system = [
        Prompt(messages=[{"role": "system", "content": STORY}, *each.messages]) for each in asking(*texts(40))
    ]
    for prompts in (asking(*(f"{STORY}. {STORY[::-1]}. {text}" for text in texts(40))), with_system):
        assert group_numbers(prompts) == list(range(40))


def test_no_group_is_in_two_parts_and_the_split_follows_the_seed_and_not_the_order(asked):
    def parts(prompts, **options):
        request = asked(asking(*prompts), **options)
        return {
            (p.text.lower(), at.part)
            for p, at in zip(request.prompts, request.placements, strict=True)
            if not at.is_other
        }

    doubled = parts([*texts(100), *map(str.upper, texts(100))])
    assert Counter(part for _, part in doubled) == {Part.TRAIN: 68, Part.CHOOSE: 12, Part.JUDGE: 20}
    assert doubled == parts(texts(100)[::-1]) != parts(texts(100), seed=1)


def test_too_few_are_refused_and_other_prompts_never_repeat_the_users(asked):
    with pytest.raises(InputError, match=r"at least 30 different prompts.*there are 20"):
        asked(asking(*texts(20) * 5))
    with pytest.raises(InputError, match=r"Keeping needs at least 15.*there are 10"):
        asked(asking(*texts(40)), keep=asking(*texts(50)))
    shipped = [each for each in default_prompts(None) if len(each.text) < 60]
    request = asked([*asking(*texts(40)), *shipped[:5]])
    others = [request.prompts[index] for index in request.indexes(Part.JUDGE, is_other=True)]
    assert [each in others for each in shipped[:6]] == [False] * 5 + [True]
