// The arithmetic of a quantized product. Every path through matmul.cpp goes through Tile, in which a block is
// summed exactly in integers and blocks are added in order, so a result is the same in any batch.
#pragma once

#include "quants.h"

namespace sluice {

// The running sums of Vectors*lanes rows of type B, for Tokens tokens.
template <class B, int Vectors, int Tokens> struct Tile {
    using Input = typename B::Input;
    using Group = typename B::Group;
    using Factors = typename B::Factors;

    const Input *inputs[Tokens]; // each token's current block
    vi totals[Tokens][Vectors];  // of the current block

    INLINE Tile(const void *const *tokens, int64_t block) {
        UNROLL for (int t = 0; t < Tokens; t++) {
            inputs[t] = (const Input *)tokens[t] + block;
            UNROLL for (int v = 0; v < Vectors; v++) totals[t][v] = vi{};
        }
    }

    // Adds group g of the current block, given for each vector of rows.
    INLINE void add(int g, const Group *groups) {
        vi partials[Tokens][Vectors];
        UNROLL for (int t = 0; t < Tokens; t++) {
            UNROLL for (int v = 0; v < Vectors; v++) partials[t][v] = B::biased ? splat(inputs[t]->bias[g]) : vi{};
        }
        UNROLL for (int step = 0; step < Group::steps; step++) {
            vi weights[Vectors];
            UNROLL for (int v = 0; v < Vectors; v++) {
                weights[v] = groups[v].weights[step];
                settle(weights[v]);
            }
            UNROLL for (int t = 0; t < Tokens; t++) {
                Inputs16 x = load_inputs(inputs[t]->values + 4 * Group::steps * (size_t)g + step / 4 * 16);
                UNROLL for (int v = 0; v < Vectors; v++) {
                    partials[t][v] = dot4<B::full_range>(partials[t][v], weights[v], x, step % 4);
                }
            }
        }
        UNROLL for (int t = 0; t < Tokens; t++) {
            UNROLL for (int v = 0; v < Vectors; v++) {
                if constexpr (B::scaled) {
                    totals[t][v] = add_scaled(totals[t][v], partials[t][v], groups[v].scale);
                    settle(totals[t][v]);
                } else {
                    totals[t][v] = widen<B::full_range>(partials[t][v]);
                }
            }
        }
    }

    // Adds the current block to sums, and moves to the next.
    INLINE void finish(const Factors *factors, vf (*sums)[Vectors]) {
        UNROLL for (int t = 0; t < Tokens; t++) {
            UNROLL for (int v = 0; v < Vectors; v++) {
                vf block = to_float(totals[t][v]) * factors[v].scale;
                if constexpr (B::has_mins) block = fma(min_total(factors[v], *inputs[t]), factors[v].min_scale, block);
                sums[t][v] = fma(block, splat(inputs[t]->scale), sums[t][v]);
                totals[t][v] = vi{};
            }
            inputs[t]++;
        }
    }

    static INLINE vf min_total(const MinFactors &factors, const SuperInput &input) {
        vi total = {};
        UNROLL for (int i = 0; i < 4; i++) total = dot2(total, factors.mins[i], splat(load<int32_t>(input.sums + 2 * i)));
        return to_float(total);
    }
};

} // namespace sluice
