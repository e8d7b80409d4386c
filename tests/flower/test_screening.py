"""The screen, and nodes that do not answer it."""

import pytest
from flwr.server.superlink.linkstate import utils as superlink

from fedwarden import InputError, LocalGuard, admin
from fedwarden.waffle.corruptions import blur
from support.fashion import binary, fashion, pooled_screen
from support.flower import MessageApi
from support.flower_runs import federate, honest


def test_the_screen_keeps_out_blurred_data_until_a_later_run_finds_it_mended(api, caplog):
    images = fashion("train").x[1000:2500].reshape(5, 300, 28, 28)
    nodes = honest("abcde")
    for node, own in zip(nodes.values(), images, strict=True):
        node.images = own
    nodes["d"].images, nodes["e"].images = blur(images[3]), None
    guard = LocalGuard(screen=pooled_screen())

    federate(api, guard, nodes, rounds=2, screen=True)
    assert [len(node.configs) for node in nodes.values()] == [2, 2, 2, 0, 0]
    assert caplog.text.count("the screen refused 'd'") == 1
    assert caplog.text.count("'e' sits this round out") == 2

    nodes["d"].images = images[3]
    federate(api, guard, nodes, screen=True)
    assert len(nodes["d"].configs) == 1


def with_images(names):
    nodes = honest(names)
    for number, node in enumerate(nodes.values()):
        node.images = fashion("train").x[1000 + 300 * number :][:300].reshape(-1, 28, 28)
    return nodes


def test_a_vouched_site_takes_part_and_no_refusal_is_logged(api, caplog):
    guard, nodes = LocalGuard(screen=pooled_screen()), with_images("ab")
    nodes["b"].images = blur(nodes["b"].images)
    admin.vouch(guard.store, "default", "b", operator="test", reason="Its scanner is old.")
    federate(api, guard, nodes, screen=True)
    assert not guard.store.read("default", ["b"]).screenings["b"].accepted
    assert len(nodes["b"].configs) == 1
    assert "refused" not in caplog.text


def test_a_site_from_another_source_takes_part_and_is_logged_once(api, caplog):
    guard, nodes = LocalGuard(screen=pooled_screen()), with_images("ab")
    nodes["b"].images = binary(nodes["b"].images)
    federate(api, guard, nodes, rounds=2, screen=True)
    assert len(nodes["b"].configs) == 2
    assert caplog.text.count("passed the screen") == 1
    assert "'b' passed the screen, with a remark" in caplog.text
    assert "refused" not in caplog.text


ABSENCES = {
    "offline": lambda m: superlink.create_message_error_unavailable_res_message(m.metadata, "node"),
    "removed": lambda m: superlink.create_message_error_unavailable_ins_message(m.object_id, 1),
}


@pytest.mark.parametrize("screen", [True, False])
@pytest.mark.parametrize("absence", ABSENCES.values(), ids=ABSENCES)
def test_a_node_for_which_the_superlink_answers_is_left_out(absence, screen, caplog):
    guard, nodes = LocalGuard(screen=pooled_screen()), with_images("abc")
    nodes["c"].absence = absence
    _, (metrics,) = federate(MessageApi(), guard, nodes, screen=screen, inner={"sample": 3})
    assert (metrics["fedwarden-merged"], metrics["fedwarden-rejected"]) == (2, 0)
    assert ("'c' sits this round out" in caplog.text) == screen


def test_screening_without_a_screen_is_refused(api):
    with pytest.raises(InputError, match="has none"):
        federate(api, LocalGuard(), honest(), screen=True)
