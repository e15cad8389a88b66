package llama

// Architectures lists those of the linked llama.cpp that generate text a token at a time.
const Architectures = `afmoe apertus arcee arctic arwkv7 baichuan bailingmoe bailingmoe2 bitnet bloom chameleon chatglm
codeshell cogvlm cohere2 command-r dbrx deci deepseek deepseek2 dots1 ernie4_5 ernie4_5-moe exaone exaone4 falcon
falcon-h1 gemma gemma2 gemma3 gemma3n glm4 glm4moe gpt-oss gpt2 gptneox granite granitehybrid granitemoe grok grovemoe
hunyuan-dense hunyuan-moe internlm2 jais jamba lfm2 lfm2moe llama llama4 mamba mamba2 minicpm minicpm3 minimax-m2
mistral3 mpt nemotron nemotron_h nemotron_h_moe olmo olmo2 olmoe openelm orion pangu-embedded phi2 phi3 phimoe plamo
plamo2 plm qwen qwen2 qwen2moe qwen2vl qwen3 qwen3moe qwen3next qwen3vl qwen3vlmoe refact rwkv6 rwkv6qwen2 rwkv7
seed_oss smallthinker smollm3 solar stablelm starcoder starcoder2 xverse`
