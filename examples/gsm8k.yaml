# School maths with worked answers, scored on the number after "####". The steps and test rows are
# few enough for a CPU; this model gets almost none of the answers right.
# Data: GSM8K by OpenAI (MIT), from github.com/openai/grade-school-math.
name: gsm8k
task: causal-lm
data:
  gsm8k:
    train: ../../shared/data/gsm8k/train.jsonl
    columns: {source: question, target: answer}
holdout: {max_rows: 16}
model: {base: HuggingFaceTB/SmolLM2-135M-Instruct, lora: true}
train: {steps: 30, batch_size: 2}
evaluate:
  answer_pattern: '#### *(-?[\d,.]*\d)'
  max_new_tokens: 160
