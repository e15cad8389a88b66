package llama

/*
#include <stdlib.h>
#include "shim.h"
*/
import "C"

import "unsafe"

// Grammar follows one output through a GBNF grammar. It must be closed before its model.
type Grammar struct{ sampler *C.struct_llama_sampler }

// NewGrammar compiles a grammar that the caller has checked.
func (v *Vocab) NewGrammar(gbnf string) (*Grammar, error) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if v.vocab == nil {
		return nil, ErrClosed
	}
	text := C.CString(gbnf)
	defer C.free(unsafe.Pointer(text))
	sampler := C.sluice_grammar_new(v.vocab, text)
	if sampler == nil {
		return nil, complaint()
	}
	return &Grammar{sampler}, nil
}

// Filter keeps, in place, the tokens that may come next.
func (g *Grammar) Filter(tokens []Token) []Token {
	if len(tokens) == 0 {
		return tokens
	}
	return tokens[:C.sluice_grammar_filter(g.sampler, (*C.int32_t)(&tokens[0]), C.size_t(len(tokens)))]
}

// Accept moves past a token that Filter allowed.
func (g *Grammar) Accept(token Token) error {
	if !C.sluice_grammar_accept(g.sampler, C.int32_t(token)) {
		return complaint()
	}
	return nil
}

// Close frees the grammar.
func (g *Grammar) Close() { C.llama_sampler_free(g.sampler) }
