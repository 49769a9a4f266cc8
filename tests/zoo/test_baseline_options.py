"""What is particular to the baselines: alignment by CTC, auxiliary losses and refusals."""

import keras
import numpy as np
import pytest

import keras_mmfusion as mmf
from tests.helpers import close, small, toy_data
from tests.zoo import test_contract as contract

pytestmark = pytest.mark.one_backend


@pytest.mark.parametrize("name", ["ef_lstm+ctc", "graph_mfn+ctc", "gramformer+ctc", "mctn+ctc", "raven+ctc"])
def test_the_other_models_that_learn_an_alignment_keep_the_contract(name):
    contract.test_padding_never_changes_a_strided_result_of_the_plain_form(name)
    contract.test_any_stream_may_be_missing_and_the_others_still_decide(name)
    if name != "raven+ctc":  # with one frame for each word, its LSTMs over frames have nothing to remember
        contract.test_gradients_are_finite_and_reach_every_weight(name)


def test_an_auxiliary_loss_keeps_its_share_in_any_units_and_stays_out_of_validation():
    losses = []
    for unit in (1, 1000):
        data = mmf.data.from_arrays(contract.SAMPLES, unit * np.array([0.0, 1.0, 5.0]), split=["train"] * 3)
        keras.utils.set_random_seed(0)
        model = small("mfn+ctc", data, dropout=0.0, stream_dropout=0.0)
        batch = data.train.batches(3)[0]
        error = np.abs(model.predict_on_batch(batch[0])[:, 0] - batch[1]).mean()
        close(model.test_on_batch(*batch), error)
        losses.append(model.train_on_batch(*batch) / error)
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert losses[0] > 1.1


def test_tfn_can_bound_its_output():
    model = small("tfn", output_range=(-3, 3))
    for bias, expected in ((-50, -3), (50, 3)):
        model.head.biases["output"].assign(np.full(1, bias))
        close(mmf.predict(model, contract.SAMPLES), np.full((3, 1), expected))


def test_the_baseline_reads_the_chosen_stream_and_takes_data_with_only_one():
    model = small("single_stream", toy_data(), stream="face")
    close(mmf.predict(model, {**contract.SAMPLES, "words": None, "voice": None}), mmf.predict(model, contract.SAMPLES))
    assert mmf.predict(small("single_stream", {"face": 4}), {"face": contract.SAMPLES["face"]}).shape == (3, 1)


@pytest.mark.parametrize(
    ("name", "streams", "options", "message"),
    [
        ("tfn", 8, {"width": 32}, "1,406,408,618,241 entries.*smaller `width`, fewer streams, or lmf"),
        ("tfn", 40, {}, "outer product"),
        ("tfn", 3, {"output_range": (3, -3)}, r"`output_range` must be \(low, high\)"),
        ("lmf", 3, {"sequential": ["smell"]}, "`sequential` must be one of"),
        ("graph_mfn", 30, {"order": 30}, "edges.*smaller `order`"),
        ("mbt", 3, {"fusion_depth": 1}, "`fusion_depth` must be from 2"),
        ("mult", 3, {"align": "ctc"}, "needs no common step axis"),
        ("gramformer", 2, {"align": "ctc"}, "needs no common step axis"),
        ("mfn", 3, {"max_steps": 9}, "only with align='ctc'"),
        ("tetfn", 40, {}, "TETFN on 40 streams would have over"),
        ("misa", 3, {"num_heads": 5}, "must divide the width"),
        ("mctn", 1, {}, "two or more streams"),
    ],
)
def test_what_cannot_work_is_refused_at_once(name, streams, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(mmf.zoo, name)({f"s{index}": 2 for index in range(streams)}, **options)
