"""SevenNet's presets, scaled down, for a spread of its releases."""

from trainings import CUTOFF, DATA, File, Release, Training

SMALL = {"cutoff": CUTOFF, "channel": 4, "weight_nn_hidden_neurons": [8, 8]}
XPLOR = {"cutoff_function": {"cutoff_function_name": "XPLOR", "cutoff_on": 3.2}}
LIKE_SEVENNET_0 = (
    SMALL | XPLOR | {"num_convolution_layer": 3, "irreps_manual": ["4x0e", *["4x0e+3x1e+2x2e"] * 2, "4x0e"]}
)
# Large steps take the weights far from their first values.
BRIEF = {"epoch": 8, "per_epoch": 4, "optim_param": {"lr": 0.1}, "device": "cpu"}
OPTIONS = {
    "is_parity": True,
    "lmax": 1,
    "num_convolution_layer": 4,
    "use_bias_in_linear": True,
    "train_shift_scale": True,
    "train_denominator": True,
    "conv_denominator": "sqrt_avg_num_neigh",
    "readout_as_fcn": True,
    "readout_fcn_hidden_neurons": [5],
    "readout_fcn_activation": "silu",  # all five ReLUs may die
}
BY_ELEMENT = {"shift": "elemwise_reference_energies"}


def training(name, preset, model, data, train=None, heads=(None,), checkpoints=("checkpoint_best.pth",)):
    settings = {"model": model, "train": BRIEF | (train or {}), "data": data}
    export = f"sevenn_get_model {checkpoints[-1]}" + (f" --modal {heads[-1]}" if heads[-1] else "")
    files = [File(path, path, is_double=True, head=head) for path in checkpoints for head in heads]
    files.append(File("deployed_serial.pt", checkpoints[-1], head=heads[-1]))
    return Training(name, settings, ["sevenn input.yaml", export], files, preset)


def common(data):
    tuning = {"continue": {"checkpoint": "../sevennet-0/checkpoint_best.pth"}}
    return [
        training("base", "base", SMALL, data, checkpoints=("checkpoint_4.pth", "checkpoint_best.pth")),
        training("options", "base", SMALL | OPTIONS, data | BY_ELEMENT, {"is_train_stress": False}),
        training("sevennet-0", "sevennet-0", LIKE_SEVENNET_0, data),
        training("fine-tuned", "fine_tune", LIKE_SEVENNET_0, data, tuning),
    ]


def with_fidelities():
    sets = [{"data_modality": head, "file_list": [{"file": DATA}]} for head in ("pbe", "scan")]
    data = {"load_trainset_path": sets, "load_validset_path": sets, "batch_size": 4}
    model = LIKE_SEVENNET_0 | {"lmax": 2}
    checkpoints = ("checkpoint_8.pth",)
    by_head = training("multi-modal", "multi_modal", model, data, {"use_weight": False}, ("pbe", "scan"), checkpoints)
    # A head is added to a finished model of one fidelity.
    heads = {"use_modal_self_inter_intro": True, "use_modal_self_inter_outro": True, "use_modal_output_block": True}
    shifts = {"shift": "elemwise_reference_energies", "scale": "force_rms"}
    shifts |= {"use_modal_wise_shift": True, "use_modal_wise_scale": False}
    settings = {"model": model | heads, "train": BRIEF | {"use_modality": True}, "data": data | shifts}
    command = "sevenn_cp ../sevennet-0/checkpoint_best.pth --append_modal_yaml input.yaml"
    path = "checkpoint_modal_appended.pth"
    files = [File(path, path, is_double=True, head=head) for head in ("origin", "scan")]
    return [by_head, Training("appended-head", settings, [command], files, "sevennet-0")]


def with_replay():
    data = SETS | {"rehearsal": True, "load_memory_path": [DATA], "mem_batch_size": 2}
    tuning = {"continue": {"checkpoint": "../sevennet-0/checkpoint_best.pth"}}
    return [training("replay", "fine_tune", LIKE_SEVENNET_0, data, tuning)]


ONE_SET = {"load_dataset_path": [DATA], "data_divide_ratio": 0.25, "batch_size": 3}
SETS = {"load_trainset_path": [DATA], "load_validset_path": [DATA], "batch_size": 4}

RELEASES = {
    "sevenn-0.9.3": Release("2.4.1", ["sevenn==0.9.3.post1", "e3nn==0.5.1"], common(ONE_SET)),
    "sevenn-0.10.0": Release("2.4.1", ["sevenn==0.10.0", "e3nn==0.4.4"], common(SETS)),
    "sevenn-0.10.4": Release("2.4.1", ["sevenn==0.10.4", "e3nn==0.5.1"], common(SETS)),
    "sevenn-0.11.2": Release("2.4.1", ["sevenn==0.11.2.post1", "e3nn==0.5.6"], common(SETS) + with_fidelities()),
    "sevenn-0.12.1": Release("2.8.0", ["sevenn==0.12.1", "e3nn==0.5.9"], common(SETS) + with_fidelities()),
    "sevenn-0.13.0": Release(
        "2.8.0", ["sevenn==0.13.0", "e3nn==0.6.0"], common(SETS) + with_fidelities() + with_replay()
    ),
}
