# Teaches a small chat model a tone of voice, with LoRA. Ten conversations show the format; a real
# model needs hundreds.
# Data: Microsoft Learning (MIT), from github.com/MicrosoftLearning/mslearn-ai-studio.
name: travel-chat
task: causal-lm
data:
  travel:
    train: ../../shared/data/travel-chat/travel-finetune.jsonl
    test: ../../shared/data/travel-chat/travel-finetune-hotel.jsonl
model: {base: HuggingFaceTB/SmolLM2-135M-Instruct, lora: true}
train: {epochs: 3, batch_size: 2, learning_rate: 7.7e-4}
