"""A ResNet, a GPT-2 and a BERT, as they would be run and fine-tuned. The inputs are random."""

import torch
import transformers

import samefit


def _load(kind, name):
    return kind.from_pretrained(name, use_kernels=False)  # Those would be downloaded code.


def _resnet():
    model = _load(transformers.AutoModelForImageClassification, "microsoft/resnet-50")
    batches = (
        {"pixel_values": torch.randn(4, 3, 128, 128), "labels": torch.randint(1000, (4,))}
        for _ in range(1000)
    )
    return model, batches


def _gpt2():
    model = _load(transformers.AutoModelForCausalLM, "distilbert/distilgpt2")
    tokens = torch.randint(model.config.vocab_size, (1000, 4, 64))
    return model, ({"input_ids": each, "labels": each, "use_cache": False} for each in tokens)


def _bert():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = _load(transformers.AutoModelForSequenceClassification, name)
    batches = (
        {
            "input_ids": torch.randint(model.config.vocab_size, (8, 64)),
            "attention_mask": (torch.arange(64) < torch.randint(16, 65, (8, 1))).long(),
            "labels": torch.randint(2, (8,)),
        }
        for _ in range(1000)
    )
    return model, batches


def _fine_tuning(model, batches):
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=5e-5)

    def step(**batch):
        optimizer.zero_grad()
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        return loss

    return samefit.Workload(model, batches, step=step, state=[optimizer])


def resnet_forward():
    return samefit.Workload(*_resnet())


def resnet_fine_tuning():
    return _fine_tuning(*_resnet())


def gpt2_forward():
    return samefit.Workload(*_gpt2())


def gpt2_fine_tuning():
    return _fine_tuning(*_gpt2())


def bert_forward():
    return samefit.Workload(*_bert())


def bert_fine_tuning():
    return _fine_tuning(*_bert())
