"""examples/train_on_episodes.py, against sb3-contrib's own classes."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.recurrent.buffers import RecurrentRolloutBuffer
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import CombinedExtractor

import cuseq.torch
from examples import train_on_episodes as example

OBSERVATIONS, ACTIONS = gymnasium.spaces.Box(-9, 9, (3,)), gymnasium.spaces.Box(-9, 9, (2,))
HIDDEN, LAYERS = 8, 2


def filled(buffer_class, steps=12, environments=3, start_rate=0.25):
    """A rollout of random numbers, which are the same for each class."""
    state_shape = steps, LAYERS, environments, HIDDEN
    buffer = buffer_class(steps, OBSERVATIONS, ACTIONS, state_shape, "cpu", 0.8, 0.9, environments)
    generator = np.random.default_rng(0)
    states = [f"{kind}_states_{network}" for kind in ("hidden", "cell") for network in ("pi", "vf")]
    for name in ("observations", "actions", "rewards", "values", "log_probs", *states):
        getattr(buffer, name)[:] = generator.standard_normal(getattr(buffer, name).shape)
    starts = generator.random((steps + 1, environments)) < start_rate
    buffer.episode_starts[:], buffer.full = starts[:-1], True
    buffer.compute_returns_and_advantage(torch.linspace(-1, 2, environments)[:, None], starts[-1])
    return buffer


def make_policy(policy_class, **options):
    torch.manual_seed(0)
    return policy_class(OBSERVATIONS, ACTIONS, lambda _: 0, lstm_hidden_size=HIDDEN, n_lstm_layers=LAYERS, **options)


def results_of_an_epoch(policy, buffer, batch_size):
    """For each minibatch, all that PPO's loss reads outside the padding, and gradients of a sum of it."""
    np.random.seed(1)
    results = []
    for batch in buffer.get(batch_size):
        outputs = policy.evaluate_actions(batch.observations, batch.actions, batch.lstm_states, batch.episode_starts)
        stored = batch.old_values, batch.old_log_prob, batch.advantages, batch.returns
        columns = [column.flatten()[batch.mask > 0] for column in (*outputs, *stored)]
        loss = (sum(columns[:3]) * columns[-1]).mean()
        results.append([*columns, *torch.autograd.grad(loss, list(policy.parameters()))])
    return results


@pytest.mark.parametrize("start_rate", [0, 0.25, 1])
@pytest.mark.parametrize(("steps", "environments"), [(1, 1), (1, 4), (40, 1), (5, 5), (40, 3)])
def test_advantages_and_returns_are_the_originals(steps, environments, start_rate):
    ours, theirs = (
        filled(c, steps, environments, start_rate) for c in (example.EpisodicBuffer, RecurrentRolloutBuffer)
    )
    assert_allclose(ours.advantages, theirs.advantages, atol=2e-6, strict=True)
    assert_allclose(ours.returns, theirs.returns, atol=2e-6, strict=True)


@pytest.mark.parametrize("buffer_class", [RecurrentRolloutBuffer, example.EpisodicBuffer])
@pytest.mark.parametrize("batch_size", [7, 20, None])
@pytest.mark.parametrize("options", [{}, {"enable_critic_lstm": False, "shared_lstm": True}], ids=["two", "shared"])
def test_minibatches_give_the_originals_outputs_and_gradients(buffer_class, batch_size, options):
    ours = results_of_an_epoch(make_policy(example.EpisodicPolicy, **options), filled(buffer_class), batch_size)
    original = make_policy(RecurrentActorCriticPolicy, **options)
    torch.testing.assert_close(ours, results_of_an_epoch(original, filled(RecurrentRolloutBuffer), batch_size))


def test_a_step_of_collection_gives_the_originals_actions_and_states():
    policies = make_policy(example.EpisodicPolicy), make_policy(RecurrentActorCriticPolicy)
    states = RNNStates(*(tuple(pair) for pair in torch.randn(2, 2, LAYERS, 3, HIDDEN)))
    arguments = torch.randn(3, 3), states, torch.tensor([0.0, 1.0, 0.0])
    torch.testing.assert_close(*(policy(*arguments, deterministic=True) for policy in policies))


def test_episodes_add_no_padding():
    ours, theirs = (next(filled(c, 40).get()) for c in (example.EpisodicBuffer, RecurrentRolloutBuffer))
    assert ours.mask.sum() == theirs.mask.sum() == 3 * 40
    assert len(ours.mask) <= 4 * 40 < len(theirs.mask)


@pytest.fixture(scope="module")
def agent():
    return example.make_agent(True, seed=0, n_epochs=2, batch_size=100).learn(768)


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
def test_a_short_training_gives_the_originals_parameters(agent):
    original = example.make_agent(False, seed=0, n_epochs=2, batch_size=100)
    untrained = original.policy.lstm_actor.weight_hh_l0.clone()
    original.learn(768)
    assert (type(agent.policy.lstm_actor), type(agent.rollout_buffer)) == (cuseq.torch.LSTM, example.EpisodicBuffer)
    assert (original.policy.lstm_actor.weight_hh_l0 - untrained).abs().max() > 1e-3
    torch.testing.assert_close(agent.policy.state_dict(), original.policy.state_dict(), atol=2e-5, rtol=0)


def test_a_saved_agent_loads_and_trains_on(agent, tmp_path):
    agent.save(tmp_path / "agent.zip")
    loaded = example.EpisodicPPO.load(tmp_path / "agent.zip", agent.get_env(), device="cpu")
    assert (type(loaded.policy.lstm_critic), type(loaded.rollout_buffer)) == (cuseq.torch.LSTM, example.EpisodicBuffer)
    torch.testing.assert_close(loaded.policy.state_dict(), agent.policy.state_dict(), atol=0, rtol=0)
    loaded.learn(512)
    assert not torch.equal(loaded.policy.lstm_critic.weight_hh_l0, agent.policy.lstm_critic.weight_hh_l0)


def test_a_saved_agent_loads_without_cuseq(agent, tmp_path):
    agent.save(tmp_path / "agent.zip")
    program = """
import sys
sys.modules["cuseq"] = None
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
plain = RecurrentPPO.load("agent.zip", device="cpu", custom_objects={"policy_class": RecurrentActorCriticPolicy})
print(plain.predict([0.5, -1.0])[1][0].sum())
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == pytest.approx(agent.predict([0.5, -1.0])[1][0].sum(), abs=1e-5)


def test_dictionary_observations_train_as_in_the_original():
    def as_dictionary(env):
        space = gymnasium.spaces.Dict(seen=env.observation_space)
        return gymnasium.wrappers.TransformObservation(env, lambda seen: {"seen": seen}, space)

    def trained(algorithm, policy):
        options = {"features_extractor_class": CombinedExtractor, "lstm_hidden_size": HIDDEN}
        environments = make_vec_env("CartPole-v1", 4, wrapper_class=as_dictionary)
        agent = algorithm(policy, environments, n_steps=32, n_epochs=1, policy_kwargs=options, seed=0, device="cpu")
        return agent.learn(128).policy.state_dict()

    torch.testing.assert_close(
        trained(example.EpisodicPPO, example.EpisodicPolicy), trained(RecurrentPPO, RecurrentActorCriticPolicy)
    )


def test_the_script_prints_both_outcomes(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train_on_episodes.py", "--steps", "256"])
    example.main()
    rows = [line.rsplit(None, 2) for line in capsys.readouterr().out.split("\n\n")[1].splitlines()[1:]]
    table = {label: (float(ours), float(theirs)) for label, ours, theirs in rows}
    assert list(table) == ["seconds of training", "return in training", "return in test"]
    assert table["return in training"][0] == table["return in training"][1] > 0
