"""How BLIP's decoder is scored and searched. `decoder` is transformers' `BlipTextLMHeadModel`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from vlmprune.models.blip_attention import Memory

SMOOTHING = 0.1
SHORTLIST = 128
RANKED_AT_ONCE = 8


def decode(decoder: Any, ids: Tensor, memory: Memory, mask: Tensor | None = None, cache: Any = None) -> Tensor:
    """The last hidden states."""
    return decoder.bert(
        ids, mask, encoder_hidden_states=memory, cache=cache, use_cache=cache is not None, is_decoder=True
    ).last_hidden_state


def text_losses(decoder: Any, ids: Tensor, real: Tensor, memory: Memory, given: int = 1) -> Tensor:
    """For each text, the label-smoothed loss of its tokens after the first `given`, summed in float64."""
    scored = real[:, given:]
    logits = decoder.cls(decode(decoder, ids[:, :-1], memory)[:, given - 1 :][scored]).double()
    losses = functional.cross_entropy(logits, ids[:, given:][scored], reduction="none", label_smoothing=SMOOTHING)
    return logits.new_zeros(scored.shape).masked_scatter(scored, losses).sum(1)


def beam_search(
    decoder: Any, prompt: Sequence[int], memory: Memory, beams: int, shortest: int, longest: int
) -> tuple[list[list[int]], Tensor]:
    """For each row of `memory`, the best text with its prompt, and the state from which its first token is read.

    The rules are those of transformers 4.26, with which BLIP's scores were made: lengths count the prompt and not
    [SEP], also where they divide a text's log-probability. Today's `generate` leaves the prompt out of that divisor.
    """
    rows, device, end = len(memory.states), memory.states.device, decoder.config.sep_token_id
    cache = DynamicCache()
    ids = torch.tensor([prompt] * rows, device=device)
    first = hidden = decode(decoder, ids, memory, cache=cache)[:, -1]
    scores = torch.zeros(rows, 1, device=device)  # one beam a row, until the first token is chosen
    ended: list[list[tuple[float, list[int]]]] = [[] for _ in range(rows)]
    searching = set(range(rows))
    for length in range(len(prompt), longest):
        steps = decoder.cls(hidden).float().log_softmax(-1)
        if length < shortest:
            steps[:, end] = -math.inf
        totals, chosen = (steps + scores.view(-1, 1)).view(rows, -1).topk(2 * beams)
        tokens = chosen % steps.shape[1]
        parents = chosen // steps.shape[1] + torch.arange(rows, device=device)[:, None] * scores.shape[1]
        means = (totals.double() / length).tolist()
        for row, place in (tokens[:, :beams] == end).nonzero().tolist():
            if row in searching:
                ended[row].append((means[row][place], ids[parents[row, place]].tolist()))
        searching -= {row for row in searching if sum(mean >= means[row][0] for mean, _ in ended[row]) >= beams}
        going_on = (tokens == end).int().argsort(stable=True)[:, :beams]
        scores, parents = totals.gather(1, going_on), parents.gather(1, going_on).flatten()
        ids = torch.cat([ids[parents], tokens.gather(1, going_on).view(-1, 1)], 1)
        if not searching or length + 1 == longest:
            break
        cache.reorder_cache(parents)
        hidden = decode(decoder, ids[:, -1:], memory, cache=cache)[:, -1]
    for row in searching:
        ended[row].append((float(scores[row, 0]) / longest, ids[row * beams].tolist()))
    return [max(texts)[1] for texts in ended], first


def rank(decoder: Any, answers: Sequence[list[int]], memory: Memory) -> tuple[list[int], Tensor]:
    """For each row of `memory`, the index of the best of `answers`, and the state from which its first token is read.

    Of the `SHORTLIST` answers with the likeliest first token, the one with the lowest summed loss is best. No token's
    loss is negative, so an answer whose first token alone costs more than the best so far is never decoded.
    """
    device = memory.states.device
    ids = pad_sequence([torch.tensor(answer) for answer in answers], batch_first=True).to(device)
    lengths = torch.tensor([len(answer) for answer in answers], device=device)
    real = torch.arange(ids.shape[1], device=device) < lengths[:, None]
    first = decode(decoder, ids[:1, :1].expand(len(memory.states), 1), memory)[:, 0]
    steps = decoder.cls(first).double().log_softmax(-1)
    openings = -(1 - SMOOTHING) * steps[:, ids[:, 1]] - SMOOTHING * steps.mean(1, keepdim=True)
    winners = []
    for row, floors in enumerate(openings):
        question = Memory(memory.states[[row]], None if memory.real is None else memory.real[[row]], reused=True)
        lowest, winner = math.inf, 0
        for some in floors.argsort(stable=True)[:SHORTLIST].split(RANKED_AT_ONCE):
            if floors[some[0]] > lowest:
                break
            width = int(lengths[some].max())
            loss, place = text_losses(decoder, ids[some, :width], real[some, :width], question).min(0)
            if loss < lowest:
                lowest, winner = float(loss), int(some[place])
        winners.append(winner)
    return winners, first
