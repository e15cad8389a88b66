// Finds each layer's expert nodes in a graph, and reserves what computing them needs.
#include "experts.h"

#include <algorithm>

namespace sluice {

void Experts::add_layer(int layer) { layers.resize(std::max<size_t>(layers.size(), layer + 1)); }

bool Experts::set_lookahead(int layer, const float *router, int64_t experts, int64_t width) {
    if (width % 32 != 0) {
        return false;
    }
    Lookahead &lookahead = layers.at(layer).lookahead;
    lookahead.weights.resize(experts * ggml_row_size(GGML_TYPE_Q8_0, width));
    lookahead.width = width;
    cpu.type_traits(GGML_TYPE_Q8_0)->from_float(router, lookahead.weights.data(), experts * width);
    return true;
}

bool Experts::look_ahead(int layer, const float *input, int64_t width, int64_t tokens, float *scores) {
    const Lookahead &lookahead = layers[layer].lookahead;
    if (lookahead.width != width) {
        return false;
    }
    const int64_t experts = lookahead.weights.size() / ggml_row_size(GGML_TYPE_Q8_0, width);
    Worker &worker = runtime.workers[0];
    guess.multiplier = Multiplier(GGML_TYPE_Q8_0, width, runtime.kernels);
    guess.inputs.reserve(guess_block * guess.multiplier.input_bytes);
    for (int64_t first = 0; first < tokens; first += guess_block) {
        const int64_t count = std::min(guess_block, tokens - first);
        for (int64_t t = 0; t < count; t++) {
            guess.multiplier.prepare(input + (first + t) * width, guess.input(t));
            worker.inputs[t] = guess.input(t);
            worker.outputs[t] = scores + (first + t) * experts;
        }
        guess.multiplier.multiply(lookahead.weights.data(), 0, experts, worker.inputs, worker.outputs, count, worker.scratch.as());
    }
    return true;
}

void Experts::release() {
    for (Arena *arena : {&gate.inputs, &up.inputs, &down.inputs, &guess.inputs, &hidden, &scores}) {
        arena->release();
    }
}

Multiplier Experts::multiplier_for(const ggml_tensor *product) const {
    return Multiplier(product->src[0]->type, product->src[0]->ne[0], runtime.kernels);
}

Experts::Layer &Experts::layer_of(const Pass &pass) { return layers[pooled(pass.down)->layer]; }

// Matches down(swiglu(gate(x) + bias, up(x) + bias)), with or without the biases.
bool Experts::fuse(ggml_tensor *op, Pass &pass) const {
    ggml_tensor *activation = op->src[1], *ids = op->src[2];
    if (activation->op != GGML_OP_GLU || !activation->src[1] ||
        (activation->op_params[0] != GGML_GLU_OP_SWIGLU && activation->op_params[0] != GGML_GLU_OP_SWIGLU_OAI)) {
        return false;
    }
    ggml_tensor *products[2], *biases[2] = {};
    for (int i = 0; i < 2; i++) {
        ggml_tensor *node = activation->src[i];
        if (node->op == GGML_OP_ADD_ID && node->src[2] == ids && node->src[1]->type == GGML_TYPE_F32) {
            biases[i] = node;
            node = node->src[0];
        }
        if (!pooled(node) || pooled(node)->layer != pooled(op)->layer || node->src[2] != ids || node->src[1]->ne[1] != 1) {
            return false;
        }
        products[i] = node;
    }
    if (products[0]->src[1] != products[1]->src[1]) {
        return false;
    }
    ggml_tensor *opening = last_planned == products[0] ? products[1] : products[0];
    pass = {opening, products[0], products[1], biases[0], biases[1], activation, op, false};
    return true;
}

bool Experts::plan(ggml_tensor *op) {
    ExpertTensor *tensor = pooled(op);
    if (!tensor) {
        return false;
    }
    Pass &pass = layers[tensor->layer].passes[tensor->part];
    if (!fuse(op, pass)) {
        bool repeat = last_planned && last_planned->src[2] == op->src[2];
        pass = {op, nullptr, nullptr, nullptr, nullptr, nullptr, op, repeat};
    }
    for (ggml_tensor *node : {pass.gate, pass.up, pass.gate_bias, pass.up_bias, pass.activation, pass.down}) {
        if (node) {
            node->extra = &pass;
        }
    }
    last_planned = op;
    reserve(pass);
    return true;
}

void Experts::reserve(const Pass &pass) {
    const ggml_tensor *x = pass.opening->src[1], *weights = pass.down->src[0];
    const size_t count = pass.down->ne[2], lookups = pass.down->ne[1] * count, experts = weights->ne[2];
    if (pass.gate) {
        gate.inputs.reserve(count * multiplier_for(pass.gate).input_bytes);
        up.inputs.reserve(count * multiplier_for(pass.up).input_bytes);
        hidden.reserve(lookups * weights->ne[0] * sizeof(float));
        for (int thread = 0; thread < runtime.threads; thread++) {
            runtime.workers[thread].local.reserve((token_block + 1) * weights->ne[0] * sizeof(float));
        }
    }
    down.inputs.reserve((pass.gate ? lookups : x->ne[1] * count) * multiplier_for(pass.down).input_bytes);
    if (int64_t width = layer_of(pass).lookahead.width) {
        guess.inputs.reserve(count * Multiplier(GGML_TYPE_Q8_0, width, runtime.kernels).input_bytes);
        scores.reserve(count * experts * sizeof(float));
    }
    size_t most_tasks = ceil_div(count, guess_block) + experts * (ceil_div(weights->ne[0], SLUICE_ROW_TILE) + ceil_div(weights->ne[1], SLUICE_ROW_TILE));
    tasks.resize(std::max(tasks.size(), most_tasks));
    ids.resize(std::max(ids.size(), lookups));
    sorted.resize(ids.size());
    if (jobs.size() < experts) {
        jobs = std::vector<Job>(experts);
        arrivals.resize(experts);
        starts.resize(experts + 2);
    }
}

}
