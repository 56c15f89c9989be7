"""A backbone's logits by way of transformers, with hooks for the skill. It shares no code with our forward pass."""

import torch
from transformers import AutoModelForCausalLM, DynamicCache


class Reference:
    def __init__(self, model):
        self.model = model
        self.network = AutoModelForCausalLM.from_pretrained(model.folder, dtype=torch.float32).eval()

    def logits(self, prompt, conditioning, output):
        """[len(output) + 1, V]: the next token's logits after the prompt, and after each token of the output."""
        header = len(self.model.tokenizer.header)
        read, fed = list(prompt.tokens[:-header]), [*prompt.tokens[-header:], *output]
        with torch.no_grad():
            turns = [(*self.model.tokenizer.header, *shown) for shown in prompt.shown]
            pieces = [self._read(read, 0, 0), *(self._read(turn, -len(turn), 1) for turn in turns)]
        cache = DynamicCache()
        for layer, parts in enumerate(zip(*pieces, strict=True)):
            cache.update(*(torch.cat(half, 2) for half in zip(*parts, strict=True)), layer)
        held = cache.get_seq_length()
        mask = torch.full((len(fed), held + len(fed)), -torch.inf).triu(held + 1)[None, None]
        hooks = self._hook(prompt, conditioning)
        positions = torch.arange(len(fed))[None] + len(read)
        result = self.network(torch.tensor([fed]), mask, position_ids=positions, cache=cache)
        for hook in hooks:
            hook.remove()
        return result.logits[0, header - 1 :]

    def _read(self, tokens, start, skipped):
        positions = torch.arange(len(tokens))[None] + start
        cache = self.network(torch.tensor([tokens]), torch.ones(1, len(tokens)), position_ids=positions).cache
        return [(layer.keys[:, :, skipped:], layer.values[:, :, skipped:]) for layer in cache.layers]

    def _hook(self, prompt, conditioning):
        terms = [] if conditioning.factors is None else [(conditioning.factors.float(), None)]
        if self.model.space:
            terms.append((self.model.space.basis, self.model.sigma([prompt], [conditioning])[0]))
        hooks, column, site = [], 0, 0
        for layer in self.network.model.layers:
            seen, mlp = layer.self_attn, layer.mlp
            sites = (
                [seen.q_proj, seen.k_proj, seen.v_proj],
                [seen.o_proj],
                [mlp.gate_proj, mlp.up_proj],
                [mlp.down_proj],
            )
            for modules in sites:
                v = slice(column, column := column + modules[0].in_features)
                for module in modules:
                    u = slice(column, column := column + module.out_features)
                    update = sum(
                        (f[:, u].T @ (f[:, v] if s is None else torch.diag(s[site]) @ f[:, v]) for f, s in terms),
                        torch.zeros_like(module.weight),
                    )
                    hooks.append(module.register_forward_hook(lambda _, x, y, update=update: y + x[0] @ update.T))
                site += 1
        return hooks
