"""The user's torch model, run with other weights."""

import copy
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np

from fedwarden.errors import InputError, needs_extra
from fedwarden.tasks.carried import carried_tensors, check_fit
from fedwarden.tasks.frozen import untrained
from fedwarden.tasks.outputs import Outputs, main_tensor, widened
from fedwarden.tasks.precision import casting, full_precision
from fedwarden.tasks.samples import Rows, Samples
from fedwarden.tensor_names import match_names
from fedwarden.tensors import Array, Arrays, as_torch

with needs_extra("detector"):
    import torch

    from fedwarden.config.ties import aliases
    from fedwarden.tasks.widening import Widened

Tensors: TypeAlias = dict[str, torch.Tensor]

_LARGE = 1 << 16
"""A frozen parameter of more values is worth the trouble of not copying it."""


class Runner:
    """A private copy of a model. Tensors that a round omits keep its values.

    It computes in float32 where the model has half precision, which would round a short step along
    an update away. Large frozen parameters are nevertheless held in their own dtype.

    Args:
        training: Run in training mode and in the model's dtypes, to learn what it then returns.
        share_base: The large frozen parameters view the model's own, and take no memory.
        as_trained: For a site's own model, which is moved to the device. Every frozen parameter is
            shared, and if any has half precision, the copy runs in the model's dtypes.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        device: str = "cpu",
        *,
        training: bool = False,
        share_base: bool = False,
        as_trained: bool = False,
    ) -> None:
        if not isinstance(model, torch.nn.Module):
            raise InputError(f"The model must be a torch.nn.Module; got {type(model).__name__}.")
        model = unwrapped(model)
        shared: dict[int, torch.Tensor] = {}
        try:
            with torch.inference_mode(False):
                if as_trained:
                    own = model.to(device).parameters()
                    shared = {id(each): each for each in own if not each.requires_grad}
                large = filter(_is_large_and_frozen, model.parameters() if share_base else ())
                views = {id(each): torch.nn.Parameter(each.detach(), False) for each in large}
                copied = _copied(model, views | shared)
                self._base = {n: p for n, p in copied.named_parameters() if _is_large_and_frozen(p)}
                self._model = copied.to(device).train(training).requires_grad_(False)
        except (RuntimeError, AssertionError, ValueError) as error:
            raise InputError(f"The model cannot be copied to device {device!r}: {error}") from error
        tensors = [*self._model.parameters(), *self._model.buffers()]
        halves = [t for t in tensors if t.is_floating_point() and t.itemsize < 4]
        widen = not training and shared.keys().isdisjoint(map(id, halves))
        self._narrow = {
            id(each): name
            for name, each in self._base.items()
            if widen and each.is_floating_point() and each.itemsize < 4
        }
        """The parameters that are widened only while an operation reads them."""
        self._widened = [(t, t.dtype) for t in halves if widen and id(t) not in self._narrow]
        for tensor, _ in self._widened:
            tensor.data = tensor.data.float()
        self._half = halves[0].dtype if halves else None
        self.autocast: torch.dtype | None = None
        """The dtype of the autocast without which the model does not run."""
        # On a processor, convolutions run faster with the channels innermost.
        self._kernels = [
            t for t in tensors if t.ndim == 4 and t.device.type == "cpu" and id(t) not in shared
        ]
        for tensor in self._kernels:
            tensor.data = tensor.data.to(memory_format=torch.channels_last)
        self.device = device
        self._lock = threading.RLock()  # functional_call swaps the module's tensors while it runs.
        norms = [
            module
            for module in self._model.modules()
            if isinstance(module, torch.nn.modules.batchnorm._BatchNorm)
        ]
        self._batch_norms = [norm for norm in norms if norm.track_running_stats]
        self.needs_batches = len(self._batch_norms) < len(norms)
        """Whether a normalisation has no statistics but the batch's."""
        for module in self._model.modules():
            if isinstance(module, torch.nn.RNNBase):  # cuDNN differentiates one only in training.
                module.training, module.dropout = True, 0.0
        self._state = self._model.state_dict(keep_vars=True)
        self._parameters = dict(self._model.named_parameters())
        self.buffers = frozenset(name for name, _ in model.named_buffers(remove_duplicate=False))
        self._first_float = next((t for t in tensors if t.is_floating_point()), torch.empty(0))

    def check(self, weights: Arrays) -> None:
        """Refuse weights of another architecture."""
        check_fit(weights, self._state, "The guard's model")

    def retied(self, weights: Arrays) -> Arrays:
        """The weights with the values that are run under every name of a tied tensor."""
        carried = carried_tensors(weights, self._state)
        names = match_names(weights, self._state).items()
        return {sent: weights[carried[id(self._state[name])][0]] for sent, name in names}

    def untrained(self, weights: Arrays) -> list[str]:
        """The parameters that the weights omit, if nothing seems to have loaded them."""
        with self._lock:
            return untrained(self._model, weights)

    def lacks_statistics(self, weights: Arrays) -> bool:
        """Whether the weights carry running statistics that no batch has ever moved."""
        with self._lock:
            sent = {key: name for key, (name, _) in carried_tensors(weights, self._state).items()}
            pairs = [(id(norm.running_mean), id(norm.running_var)) for norm in self._batch_norms]
        return any(
            not weights[sent[mean]].any() and (weights[sent[variance]] == 1).all()
            for mean, variance in pairs
            if mean in sent and variance in sent
        )

    def tensors(self, weights: Arrays) -> Tensors:
        """A copy of the weights as `forward` takes them. A model may write to its own."""
        kernels = set(map(id, self._kernels))
        return {
            sent: as_torch(weights[sent]).to(
                self.device,
                self._dtype(own),
                copy=True,
                memory_format=torch.channels_last if key in kernels else torch.preserve_format,
            )
            for key, (sent, own) in carried_tensors(weights, self._state).items()
        }

    def forward(
        self,
        tensors: Tensors,
        samples: Samples,
        rows: Rows,
        batch_statistics: bool = False,
        then: Callable[[Outputs], None] = lambda _: None,
    ) -> Outputs:
        """The model's outputs for these rows, differentiable in the tensors.

        With `batch_statistics`, batch normalisation ignores the running ones that are among the
        tensors, as in training.
        `then` gets the outputs while the model still holds the tensors, which a backward pass
        needs if it recomputes activations.
        """
        args, kwargs = arguments(samples, rows, self.device, self.input_dtype)
        # A quantisation observer writes to its buffers even in evaluation mode.
        tensors = {
            ours: tensors[theirs].clone() if ours in self.buffers else tensors[theirs]
            for theirs, ours in match_names(tensors, self._state).items()
        }
        carried = {id(self._state[name]) for name in tensors if name in self._state}
        for key in self._narrow.keys() - carried:
            tensors[self._narrow[key]] = Widened(self._base[self._narrow[key]].detach())
        with (
            self._lock,
            full_precision(self.device),
            casting(self.device, self.autocast),
            self._model.register_forward_hook(lambda _, __, outputs: then(outputs)),
        ):
            for norm in self._batch_norms:
                norm.training = batch_statistics and id(norm.running_mean) in carried
                norm.track_running_stats = not norm.training
            return widened(torch.func.functional_call(self._model, tensors, args, kwargs))

    @property
    def input_dtype(self) -> torch.dtype:
        """The dtype in which the model gets inputs that are floats."""
        return self._dtype(self._first_float)

    def _dtype(self, own: torch.Tensor) -> torch.dtype:
        """The dtype in which the model computes with one of its tensors."""
        return torch.float32 if id(own) in self._narrow else own.dtype

    def carries(self, weights: Arrays, path: str) -> bool:
        """Whether the weights set a tensor of the module at that path."""
        with self._lock:
            own = self._model.get_submodule(path).state_dict(keep_vars=True).values()
        return not carried_tensors(weights, self._state).keys().isdisjoint(map(id, own))

    def parameters_among(self, weights: Arrays) -> list[str]:
        """The names in the weights that set a parameter of floats."""
        named = carried_tensors(weights, self._state).values()
        return [
            sent
            for sent, own in named
            if isinstance(own, torch.nn.Parameter) and own.is_floating_point()
        ]

    @torch.no_grad()
    def embeddings(self, weights: Arrays, path: str) -> torch.Tensor:
        """The table of the embedding at that path under these weights, on the processor."""
        with self._lock:
            module = self._model.get_submodule(path)
            own = module.state_dict(keep_vars=True).get("weight")
            sent = carried_tensors(weights, self._state).get(id(own))
            table = as_torch(weights[sent[0]]) if sent else cast(torch.Tensor, module.weight)
            return table.detach().float().cpu()

    def token_embedding(
        self, samples: Samples, columns: Collection[str | None]
    ) -> tuple[str | None, str] | None:
        """The input that holds tokens, and the path of the largest embedding that looks them up."""
        found: list[tuple[int, str | None, str]] = []

        def enter(path: str, module: torch.nn.Embedding, args: tuple[torch.Tensor, ...]) -> None:
            for name in columns:
                ids = samples.column(name)[:2]
                if ids.ndim == 2 and args and np.array_equal(args[0].numpy(force=True), ids):
                    found.append((module.num_embeddings, name, path))

        with self._lock, ExitStack() as hooks, torch.no_grad():
            for path, module in self._model.named_modules():
                if isinstance(module, torch.nn.Embedding):
                    hooks.enter_context(module.register_forward_pre_hook(partial(enter, path)))
            self.forward({}, samples, slice(2))
        return max(found, key=lambda one: one[0])[1:] if found else None

    @contextmanager
    def tracking_input(self, name: str | None) -> Iterator[list[torch.Tensor]]:
        """Meanwhile, that input at each of the model's calls, which a backward pass reaches."""
        seen: list[torch.Tensor] = []

        def enter(_: torch.nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
            seen.append((args[0] if name is None else kwargs[name]).requires_grad_())
            own = seen[-1].clone()  # The model may write to it.
            return ((own,), kwargs) if name is None else (args, {**kwargs, name: own})

        with self._lock, self._model.register_forward_pre_hook(enter, with_kwargs=True):
            yield seen

    @contextmanager
    def tracking_output(self, path: str) -> Iterator[list[torch.Tensor]]:
        """The same for the output of the module at that path."""
        seen: list[torch.Tensor] = []

        def leave(_: torch.nn.Module, __: Any, output: torch.Tensor) -> torch.Tensor:
            seen.append(output.detach().requires_grad_())
            return seen[-1].clone()

        with self._lock, self._model.get_submodule(path).register_forward_hook(leave):
            yield seen

    def targets(self, samples: Samples, rows: Rows) -> torch.Tensor:
        """The targets of these rows, beside the outputs."""
        return as_torch(samples.targets[rows]).to(self.device, copy=True)

    def dry_run(self, samples: Samples, rows: Rows) -> Outputs:
        """Run the model for the first time, giving up each optimisation that it cannot take."""
        try:
            with torch.no_grad():
                return self.forward({}, samples, rows)
        except Exception:
            if self._kernels:  # A model that calls `view` on its activations needs the usual order.
                for tensor in self._kernels:
                    tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
                self._kernels = []
            elif self._narrow:  # A model that writes to its weights, or reads their memory itself.
                for tensor in map(self._base.__getitem__, self._narrow.values()):
                    self._widened.append((tensor, tensor.dtype))
                    tensor.data = tensor.data.float()
                self._narrow = {}
            elif self._widened:  # A model that casts its own activations runs only as it was built.
                for tensor, dtype in self._widened:
                    tensor.data = tensor.data.to(dtype)
                self._widened = []
            elif self.autocast != self._half:  # A float32 head on a base in half precision.
                self.autocast = self._half
            else:
                raise
        return self.dry_run(samples, rows)

    def perturbed_outputs(self, samples: Samples, rows: Rows) -> Iterator[torch.Tensor]:
        """The main output as built, and then with ever more noise on the parameters.

        A base is spared if there are others, since the noisy parameters are copies.
        """
        floats = {name: t for name, t in self._parameters.items() if t.is_floating_point()}
        floats = {name: t for name, t in floats.items() if name not in self._base} or floats
        for spread in (0, 0.1, -0.1, 1, -1, 10, -10):
            random = torch.Generator().manual_seed(0)
            noisy = {
                name: (spread * torch.randn(t.shape, generator=random).to(t) + t).to(self._dtype(t))
                for name, t in floats.items()
                if spread
            }
            try:
                with torch.no_grad():
                    outputs = self.forward(noisy, samples, rows)
            except (RuntimeError, ValueError):  # The model checks its own values.
                continue
            yield main_tensor(outputs)


def _is_large_and_frozen(each: torch.Tensor) -> bool:
    plain = type(each) is torch.nn.Parameter and each.layout == torch.strided
    return plain and not each.requires_grad and not each.is_inference() and each.numel() > _LARGE


def _copied(model: torch.nn.Module, shared: Mapping[int, torch.Tensor]) -> torch.nn.Module:
    """Pruning and `weight_norm` keep a computed weight on its module, which torch will not copy."""
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    memo = {**computed, **shared}
    for module, name, kept in aliases(model):
        memo[id(module.get_parameter(name))] = copy.deepcopy(kept, memo)
    return copy.deepcopy(model, memo)


def unwrapped(model: torch.nn.Module) -> torch.nn.Module:
    """A parallel model cannot be run with other weights, and a compiled one ignores new hooks."""
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(model.get_submodule("_orig_mod")) if hasattr(model, "_orig_mod") else model


def arguments(
    samples: Samples, rows: Rows, device: str, floats: torch.dtype
) -> tuple[tuple[torch.Tensor, ...], Tensors]:
    """The positional and keyword arguments with which a model is called for these rows."""

    def load(column: Array) -> torch.Tensor:
        tensor = as_torch(column[rows]).to(device, copy=True)
        return tensor.to(floats) if tensor.is_floating_point() else tensor

    if isinstance(samples.inputs, dict):
        return (), {name: load(column) for name, column in samples.inputs.items()}
    return (load(samples.inputs),), {}
