"""Train sb3-contrib's RecurrentPPO twice from one seed, with cuseq and as it is, and print the times and returns.

    pip install ".[torch]" sb3-contrib
    python examples/train_on_episodes.py

The task is CartPole with its velocities hidden, so the agent must remember what it saw. The hyperparameters are
RL Baselines3 Zoo's for CartPoleNoVel-v1. To use cuseq in your own training, copy the three `Episodic` classes.
"""

import argparse
import time
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.recurrent.buffers import RecurrentRolloutBuffer
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.common.recurrent.type_aliases import RecurrentRolloutBufferSamples, RNNStates
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn

import cuseq
import cuseq.torch

ENVIRONMENTS, GAMMA, TEST_EPISODES = 8, 0.98, 16
POSITION_AND_ANGLE = [0, 2]

States = tuple[Tensor, Tensor]


class EpisodicPolicy(RecurrentActorCriticPolicy):
    """Runs an LSTM over all its steps in one call, where the original loops over them if any episode starts."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        cuseq.torch.convert(self)

    @staticmethod
    def _process_sequence(
        features: Tensor, lstm_states: States, episode_starts: Tensor, lstm: nn.LSTM
    ) -> tuple[Tensor, States]:
        sequences = lstm_states[0].shape[1]
        steps = features.reshape(sequences, -1, lstm.input_size).transpose(0, 1)
        output, lstm_states = lstm(steps, lstm_states, resets=episode_starts.reshape(sequences, -1).T.bool())
        return output.transpose(0, 1).flatten(0, 1), lstm_states


class EpisodicBuffer(RecurrentRolloutBuffer):
    """Computes advantages in one scan, and gives the original's minibatches with less padding."""

    def compute_returns_and_advantage(self, last_values: Tensor, dones: np.ndarray) -> None:
        next_values = np.vstack([self.values[1:], last_values.cpu().numpy().ravel()])
        discounts = self.gamma * (1 - np.vstack([self.episode_starts[1:], dones]))
        errors = self.rewards + discounts * next_values - self.values
        # One sequence of steps, whose features are the environments. A decay of 0 ends an episode.
        self.advantages = cuseq.linear_scan(errors, self.gae_lambda * discounts, reverse=True, lengths=[len(errors)])
        self.returns = self.advantages + self.values

    def _get_samples(
        self, batch_inds: np.ndarray, env_change: np.ndarray, env: VecNormalize | None = None
    ) -> RecurrentRolloutBufferSamples:
        """One sequence for each environment. The original starts another at each episode, and pads them all."""
        starts = np.union1d(0, np.flatnonzero(env_change[batch_inds]))
        lengths = np.diff(starts, append=len(batch_inds))
        steps = np.arange(lengths.max())
        mask = steps < lengths[:, None]
        first_rows = batch_inds[starts]
        rows = (first_rows[:, None] + steps * mask).ravel()  # the padding repeats a row, which the mask then hides

        def first_states(*arrays: np.ndarray) -> tuple[Tensor, ...]:
            return tuple(self.to_torch(array[first_rows].swapaxes(0, 1)).contiguous() for array in arrays)

        def column(array: np.ndarray) -> Tensor:
            return self.to_torch(array[rows].ravel())

        return RecurrentRolloutBufferSamples(
            observations=self.to_torch(self.observations[rows]).reshape(len(rows), *self.obs_shape),
            actions=self.to_torch(self.actions[rows]),
            old_values=column(self.values),
            old_log_prob=column(self.log_probs),
            advantages=column(self.advantages),
            returns=column(self.returns),
            lstm_states=RNNStates(
                first_states(self.hidden_states_pi, self.cell_states_pi),
                first_states(self.hidden_states_vf, self.cell_states_vf),
            ),
            episode_starts=column(self.episode_starts) * self.to_torch(mask.ravel()),
            mask=self.to_torch(mask.ravel().astype(np.float32)),
        )


class EpisodicPPO(RecurrentPPO):
    """RecurrentPPO has no option for its buffer's class. Dictionary observations keep the original's buffer."""

    def _setup_model(self) -> None:
        super()._setup_model()
        if type(self.rollout_buffer) is RecurrentRolloutBuffer:
            self.rollout_buffer.__class__ = EpisodicBuffer


class Outcome(NamedTuple):
    seconds: float  # of the whole training, the environments' steps included
    training_return: float  # the mean of its last 100 episodes
    test_return: float  # the mean of new episodes, taking the likeliest actions


def hide_velocities(env: gymnasium.Env) -> gymnasium.Env:
    high = env.observation_space.high[POSITION_AND_ANGLE]
    space = gymnasium.spaces.Box(-high, high)
    return gymnasium.wrappers.TransformObservation(env, lambda seen: seen[POSITION_AND_ANGLE], space)


def make_agent(with_cuseq: bool, seed: int, **changes: Any) -> RecurrentPPO:
    environments = make_vec_env("CartPole-v1", ENVIRONMENTS, seed, wrapper_class=hide_velocities)
    algorithm, policy = (EpisodicPPO, EpisodicPolicy) if with_cuseq else (RecurrentPPO, RecurrentActorCriticPolicy)
    settings = {
        "n_steps": 32,
        "batch_size": 256,
        "n_epochs": 20,
        "gamma": GAMMA,
        "gae_lambda": 0.8,
        "learning_rate": LinearSchedule(1e-3, 0, 1),
        "clip_range": LinearSchedule(0.2, 0, 1),
        "policy_kwargs": {
            "lstm_hidden_size": 64,
            "net_arch": {"pi": [64], "vf": [64]},
            "activation_fn": nn.ReLU,
            "ortho_init": False,
            "optimizer_kwargs": {"eps": 1e-5, "fused": True},  # the default Adam, but faster, for both agents
        },
        "device": "cpu",
    }
    return algorithm(policy, VecNormalize(environments, gamma=GAMMA), seed=seed, **settings | changes)


def train(with_cuseq: bool, steps: int, seed: int) -> Outcome:
    agent = make_agent(with_cuseq, seed)
    start = time.perf_counter()
    agent.learn(steps)
    seconds = time.perf_counter() - start
    training_return = np.mean([episode["r"] for episode in agent.ep_info_buffer])
    environments = agent.get_vec_normalize_env()
    environments.training = False
    test_return, _ = evaluate_policy(agent, environments, TEST_EPISODES)
    return Outcome(seconds, float(training_return), test_return)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=100_000, help="of the environments, in all; by default 100,000")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.steps < 1:
        parser.error(f"--steps must be at least 1, not {options.steps}")

    print(f"{options.steps:,} steps of CartPole without velocities, on {torch.get_num_threads()} thread(s)", flush=True)
    ours, theirs = (train(with_cuseq, options.steps, options.seed) for with_cuseq in (True, False))
    print(f"\n{'':24}{'cuseq':>12}{'sb3-contrib':>14}")
    for label, *pair in zip(("seconds of training", "return in training", "return in test"), ours, theirs, strict=True):
        print(f"{label:24}{pair[0]:12.1f}{pair[1]:14.1f}")
    print(f"\nThe whole training was {theirs.seconds / ours.seconds:.2f} times as fast with cuseq.")


if __name__ == "__main__":
    main()
