// Computes a layer's experts. Thread 0 asks Go for ready experts and publishes tasks for them; all
// threads claim tasks in order. There is no barrier between experts or between stages.
#include "experts.h"

#include <algorithm>
#include <cstring>
#include <thread>

namespace sluice {
namespace {

// Waits briefly; after a while it gives the core away, since a reader may need it.
void relax(int &spins) {
    if (++spins > 2000) {
        std::this_thread::yield();
        return;
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

template <typename T = float> T *at(const ggml_tensor *t, int64_t i1, int64_t i2 = 0) {
    return reinterpret_cast<T *>(static_cast<char *>(t->data) + i1 * t->nb[1] + i2 * t->nb[2]);
}

void add_bias(float *values, const ggml_tensor *node, int64_t expert, int64_t first, int64_t count) {
    if (node) {
        const float *bias = at(node->src[1], expert) + first;
        for (int64_t i = 0; i < count; i++) {
            values[i] += bias[i];
        }
    }
}

// Leaves the result in gate.
void activate(const ggml_tensor *node, float *gate, float *up, int64_t count) {
    if (node->op_params[0] == GGML_GLU_OP_SWIGLU_OAI) {
        float alpha, limit;
        memcpy(&alpha, &node->op_params[2], sizeof alpha);
        memcpy(&limit, &node->op_params[3], sizeof limit);
        // x * sigmoid(alpha * x) is silu(alpha * x) / alpha.
        for (int64_t i = 0; i < count; i++) {
            gate[i] = std::min(gate[i], limit) * alpha;
            up[i] = (std::clamp(up[i], -limit, limit) + 1) / alpha;
        }
    }
    cpu.swiglu(count, gate, gate, up);
}

// Experts are staged in groups: all first stages, then all second ones, so that no thread waits between the two.
constexpr int group_size = 8;

}

bool Experts::compute(int thread, ggml_tensor *op) {
    if (!op->extra) {
        return false;
    }
    const Pass &pass = *static_cast<Pass *>(op->extra);
    if (op == pass.opening) {
        open(thread, pass);
    }
    if (op == pass.down) {
        if (op == pass.opening) {
            cpu.barrier(runtime.threadpool);
        }
        run(thread, pass);
    }
    return true;
}

void Experts::open(int thread, const Pass &pass) {
    if (thread == 0) {
        last_planned = nullptr; // planning is over, and the next graph's nodes may take these addresses
        route(pass);
    }
    // A lone row goes to the last thread, since thread 0 is busy routing.
    const ggml_tensor *x = pass.opening->src[1];
    auto prepare = [&](const Multiplier &multiplier, const Arena &inputs, int64_t per_token) {
        const int64_t rows = per_token * x->ne[2];
        for (int64_t row = rows * thread / runtime.threads; row < rows * (thread + 1) / runtime.threads; row++) {
            multiplier.prepare(at(x, row % per_token, row / per_token), inputs.as() + row * multiplier.input_bytes);
        }
    };
    if (pass.gate) {
        prepare(multiplier_for(pass.gate), gate.inputs, 1);
        if (!multiplier_for(pass.up).shares_input(multiplier_for(pass.gate))) {
            prepare(multiplier_for(pass.up), up.inputs, 1);
        }
    } else {
        prepare(multiplier_for(pass.down), down.inputs, x->ne[1]);
    }
    if (!pass.repeat && layer_of(pass).lookahead.width == x->ne[0]) {
        const Multiplier multiplier(GGML_TYPE_Q8_0, x->ne[0], runtime.kernels);
        prepare(multiplier, guess.inputs, 1);
        if (guesses_early(pass) && thread == runtime.threads - 1) {
            Worker &worker = runtime.workers[thread];
            worker.inputs[0] = guess.inputs.as();
            worker.outputs[0] = scores.as<float>();
            multiplier.multiply(layer_of(pass).lookahead.weights.data(), 0, pass.down->src[0]->ne[2], worker.inputs, worker.outputs, 1, worker.scratch.as());
        }
    }
}

// For a lone token, a thread that would wait for the routing runs the lookahead router instead.
bool Experts::guesses_early(const Pass &pass) const { return guess_was_wanted && pass.down->ne[2] == 1; }

// Sorts the lookups by expert, tells Go, and publishes what can start at once.
void Experts::route(const Pass &pass) {
    const ggml_tensor *chosen = pass.down->src[2], *x = pass.opening->src[1];
    const int64_t experts = pass.down->src[0]->ne[2];
    used = chosen->ne[0];
    tokens = chosen->ne[1];
    std::fill(starts.begin(), starts.end(), 0);
    needed = arrived = finished = 0;
    for (int64_t i = 0; i < used * tokens; i++) {
        ids[i] = std::clamp<int32_t>(at<int32_t>(chosen, i / used)[i % used], 0, experts - 1);
        needed += starts[ids[i] + 2]++ == 0;
    }
    for (int64_t expert = 0; expert < experts; expert++) {
        starts[expert + 2] += starts[expert + 1];
    }
    for (int64_t i = 0; i < used * tokens; i++) {
        sorted[starts[ids[i] + 1]++] = i;
    }
    down.multiplier = multiplier_for(pass.down);
    if (pass.gate) {
        gate.multiplier = multiplier_for(pass.gate);
        up.multiplier = multiplier_for(pass.up);
    }

    int bits = sluiceRoute(runtime.handle, pooled(pass.down)->layer, ids.data(), used * tokens, pass.repeat);
    runtime.answer(bits);
    guess_wanted = bits & SLUICE_WANTS_GUESS;
    guessing = (bits & SLUICE_WANTS_GUESS) && !pass.repeat && layer_of(pass).lookahead.width == x->ne[0];
    size_t count = 0;
    if (guessing && !guesses_early(pass)) {
        guess.multiplier = Multiplier(GGML_TYPE_Q8_0, x->ne[0], runtime.kernels);
        for (int64_t first = 0; first < tokens; first += guess_block) {
            tasks[count++] = {Stage::guess, 0, int32_t(first), int32_t(std::min(guess_block, tokens - first))};
        }
    }
    guess_left = count;
    claimed = 0;
    published = count;
    sealed = false;
    fetch(pass, false);
}

void Experts::fetch(const Pass &pass, bool wait) {
    while (finished < arrived && jobs[finished].output_left.load(std::memory_order_acquire) == 0) {
        finished++;
    }
    publish(pass, runtime.answer(sluiceNext(runtime.handle, finished, wait, arrivals.data(), needed - arrived)));
    if (arrived == needed || runtime.failed) {
        sealed.store(true, std::memory_order_release);
    }
}

void Experts::publish(const Pass &pass, int count) {
    size_t end = published.load(std::memory_order_relaxed);
    // Long runs of rows stream from memory best, so a matrix is cut only to keep every thread busy:
    // when few are left after it, or when many tokens make it slow.
    auto stage = [&](Stage which, int index, int64_t rows, int64_t pieces) {
        pieces = std::max<int64_t>(pieces, jobs[index].count > 16 ? 4 : 1);
        const int64_t step = round_up(ceil_div(rows, pieces), SLUICE_ROW_TILE);
        for (int64_t first = 0; first < rows; first += step) {
            tasks[end++] = {which, index, int32_t(first), int32_t(std::min(step, rows - first))};
        }
        return int(ceil_div(rows, step));
    };
    const ggml_tensor *weights = pass.down->src[0];
    for (int group = 0; group < count; group += group_size) {
        const int last = std::min(count, group + group_size);
        for (int i = group; i < last; i++) {
            Job &job = jobs[arrived + i];
            job.ready = arrivals[i];
            job.first = starts[job.ready.expert];
            job.count = starts[job.ready.expert + 1] - job.first;
            const int64_t pieces = last - group > 2 * runtime.threads ? 1 : ceil_div(runtime.threads, last - i == 1 ? 1 : last - group);
            // One more than the tasks: the last step is preparing the hidden values.
            job.hidden_left.store(pass.gate ? stage(Stage::hidden, arrived + i, weights->ne[0], pieces) + 1 : 0, std::memory_order_relaxed);
        }
        for (int i = group; i < last; i++) {
            const int64_t pieces = std::max(1, 2 * runtime.threads / (count - i));
            jobs[arrived + i].output_left.store(stage(Stage::output, arrived + i, weights->ne[1], pieces), std::memory_order_relaxed);
        }
    }
    arrived += count;
    published.store(end, std::memory_order_release);
}

// Thread 0's chores between tasks.
void Experts::tend(const Pass &pass) {
    if (guessing && guess_left.load(std::memory_order_acquire) == 0) {
        guessing = false;
        runtime.answer(sluiceGuess(runtime.handle, scores.as<float>(), tokens * pass.down->src[0]->ne[2]));
    } else if (sealed.load(std::memory_order_relaxed)) {
        runtime.keep_reading();
    } else if (runtime.poll_due()) {
        fetch(pass, false);
    }
}

void Experts::run(int thread, const Pass &pass) {
    Worker &worker = runtime.workers[thread];
    if (thread == 0) {
        guess_was_wanted = guess_wanted;
        if (guessing) {
            tend(pass);
        }
    }
    for (;;) {
        const size_t index = claimed.fetch_add(1, std::memory_order_relaxed);
        for (int spins = 0; index >= published.load(std::memory_order_acquire); relax(spins)) {
            if (thread == 0 && guessing) {
                tend(pass);
            } else if (sealed.load(std::memory_order_acquire)) {
                if (index >= published.load(std::memory_order_acquire)) {
                    return;
                }
            } else if (thread == 0) {
                fetch(pass, true);
            }
        }
        switch (const Task &task = tasks[index]; task.stage) {
        case Stage::guess:
            compute_guess(worker, pass, task);
            break;
        case Stage::hidden:
            compute_hidden(worker, pass, task);
            break;
        case Stage::output:
            compute_output(worker, pass, task);
            break;
        }
        if (thread == 0) {
            tend(pass);
        }
    }
}

void Experts::compute_guess(Worker &worker, const Pass &pass, const Task &task) {
    const int64_t experts = pass.down->src[0]->ne[2];
    for (int64_t t = 0; t < task.count; t++) {
        worker.inputs[t] = guess.input(task.first + t);
        worker.outputs[t] = scores.as<float>() + (task.first + t) * experts;
    }
    guess.multiplier.multiply(layer_of(pass).lookahead.weights.data(), 0, experts, worker.inputs, worker.outputs, task.count, worker.scratch.as());
    guess_left.fetch_sub(1, std::memory_order_release);
}

void Experts::compute_hidden(Worker &worker, const Pass &pass, const Task &task) {
    Job &job = jobs[task.job];
    const int64_t width = pass.down->src[0]->ne[0];
    auto hidden_of = [&](int64_t lookup) { return hidden.as<float>() + (job.first + lookup) * width; };
    for (int64_t start = 0; start < job.count; start += token_block) {
        const int64_t count = std::min<int64_t>(token_block, job.count - start);
        auto multiply = [&](const ggml_tensor *node, const Product &product, const Product &source, auto output_of) {
            for (int64_t t = 0; t < count; t++) {
                worker.inputs[t] = source.input(sorted[job.first + start + t] / used);
                worker.outputs[t] = output_of(t);
            }
            auto weights = reinterpret_cast<const void *>(job.ready.parts[pooled(node)->part]);
            product.multiplier.multiply(weights, task.first, task.count, worker.inputs, worker.outputs, count, worker.scratch.as());
        };
        // Rows of up overlap in memory except in this task's own range.
        auto up_of = [&](int64_t t) { return worker.local.as<float>() + t * task.count; };
        multiply(pass.gate, gate, gate, [&](int64_t t) { return hidden_of(start + t); });
        multiply(pass.up, up, up.multiplier.shares_input(gate.multiplier) ? gate : up, up_of);
        for (int64_t t = 0; t < count; t++) {
            float *gates = hidden_of(start + t) + task.first, *ups = up_of(t) + task.first;
            add_bias(gates, pass.gate_bias, job.ready.expert, task.first, task.count);
            add_bias(ups, pass.up_bias, job.ready.expert, task.first, task.count);
            activate(pass.activation, gates, ups, task.count);
        }
    }
    if (job.hidden_left.fetch_sub(1, std::memory_order_acq_rel) == 2) {
        for (int64_t t = 0; t < job.count; t++) {
            down.multiplier.prepare(hidden_of(t), down.input(job.first + t));
        }
        job.hidden_left.store(0, std::memory_order_release);
    }
}

void Experts::compute_output(Worker &worker, const Pass &pass, const Task &task) {
    Job &job = jobs[task.job];
    for (int spins = 0; job.hidden_left.load(std::memory_order_acquire) > 0;) {
        relax(spins);
    }
    const int64_t rows_per_token = pass.down->src[1]->ne[1];
    auto weights = reinterpret_cast<const void *>(job.ready.parts[pooled(pass.down)->part]);
    for (int64_t start = job.first; start < job.first + job.count; start += token_block) {
        const int64_t count = std::min<int64_t>(token_block, job.first + job.count - start);
        for (int64_t t = 0; t < count; t++) {
            const int64_t token = sorted[start + t] / used, choice = sorted[start + t] % used;
            worker.inputs[t] = down.input(pass.gate ? start + t : token * rows_per_token + choice % rows_per_token);
            worker.outputs[t] = at(pass.down, choice, token);
        }
        down.multiplier.multiply(weights, task.first, task.count, worker.inputs, worker.outputs, count, worker.scratch.as());
    }
    job.output_left.fetch_sub(1, std::memory_order_release);
}

}
