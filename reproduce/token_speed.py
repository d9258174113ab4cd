"""Times each token pruner beside the dense model, as near to half the prefill's MACs as it can come.

    python reproduce/token_speed.py [MODEL [RESOLUTION]] > results/v1/token-speed.csv

One prompt, in float32. The methods take turns, and each time is the median of the rounds. Use a quiet machine.
"""

import csv
import sys
from collections import defaultdict
from dataclasses import replace
from statistics import median

import torch

import vlmprune
from vlmprune.core.protocol import STANDARD
from vlmprune.core.registry import REGISTRY
from vlmprune.data.calibration import draw
from vlmprune.data.items import Source
from vlmprune.data.sources import open_source
from vlmprune.eval.vqa import INSTRUCTION
from vlmprune.models.chat import Chat
from vlmprune.models.decoding import greedy
from vlmprune.models.loading import clock
from vlmprune.models.tokens import ALL_TOKENS, TokenPolicy
from vlmprune.pruning.cost import ChatMeter
from vlmprune.pruning.tokens import search
from vlmprune.runner.timing import device_name

ROUNDS, REPLY_TOKENS = 7, 8
QUESTION = f"Is there a person in the image?{INSTRUCTION}"

name, resolution = (*sys.argv[1:], None)[:2] if sys.argv[1:] else ("HuggingFaceTB/SmolVLM-256M-Instruct", "1024")
model = vlmprune.load(str(name), resolution=int(resolution) if resolution else None)
assert isinstance(model, Chat)
pair = draw(Source("photo", [replace(open_source("photos").items[0], captions=(QUESTION,))]), 1, 0, STANDARD)
(image,), meter = pair.images(model.image_size), ChatMeter(model, pair)
meter.start()
named = [TokenPolicy.read(each, each) for each in REGISTRY["token policy"] if each != "comp"]  # it drops as PDrop does
policies = [ALL_TOKENS, *(search(meter, each, 0.5).nearest() for each in named if each.for_chat)]
seconds: dict[tuple[str, str], list[float]] = defaultdict(list)


with torch.no_grad(), model.precision():
    sights = {}
    model.see(model.pictures([image]))  # a first pass is slow
    for policy in policies:
        model.follow(policy)
        start = clock(model.device)
        (sights[policy],) = model.see(model.pictures([image]))
        seconds[policy.name, "vision"].append(clock(model.device) - start)
    for policy in policies * ROUNDS:
        model.follow(policy)
        start, rows = clock(model.device), model.image_rows()
        states = rows.read([model.prompt(sights[policy], QUESTION)])
        middle = clock(model.device)
        greedy(rows, states, model.model.lm_head, model.span, lambda reply: len(reply) == REPLY_TOKENS)
        seconds[policy.name, "prefill"].append(middle - start)
        seconds[policy.name, "decode"].append(
            (clock(model.device) - middle) / (REPLY_TOKENS - 1)
        )  # the prefill gives one

writer = csv.writer(sys.stdout, lineterminator="\n")
columns = "model,device,method,keep,prefill_gmacs,model_gmacs,vision_ms,prefill_ms,decode_ms_per_token"
writer.writerow(columns.split(","))
for policy in policies:
    model.follow(policy)
    cost = meter.account()
    times = [1000 * median(seconds[policy.name, part]) for part in ("vision", "prefill", "decode")]
    numbers = [policy.keep, cost["prefill_macs"] / 1e9, cost["model_macs"] / 1e9, *times]
    writer.writerow([model.checkpoint.name, device_name(model.device), policy.name, *(f"{n:.4g}" for n in numbers)])
