package synth

import "sluice/internal/gguf"

// The replay model needs single weights set exactly, in rows that are otherwise zero.

// superBlock returns the 256-weight block that holds weight i, and the weight's place in it.
func (r row) superBlock(typ gguf.Type, i int) (block []byte, at int) {
	size := int(typ.TypeSize())
	return r.bytes[i/256*size:][:size], i % 256
}

// setQ4K sets weight i to x, which must be the same for every weight set in its block.
// A block is: scale (2 bytes), scale of minimums (2), sub-block scales and minimums (12), codes (128).
func (r row) setQ4K(i int, x float32) {
	block, at := r.superBlock(gguf.Q4K, i)
	putHalf(block, x)
	sub := at / 32
	if sub < 4 {
		block[4+sub] = 1
	} else {
		block[8+sub] = 1
	}
	// Two sub-blocks share 32 bytes, a nibble each.
	block[16+sub/2*32+at%32] |= 1 << (sub % 2 * 4)
}

// setQ6K sets weight i, which must still be zero, to an x from -32 to 31.
// A block is: low four bits (128 bytes), high two bits (64), sub-block scales (16), scale (2). Code 32 means zero.
func (r row) setQ6K(i int, x int8) {
	if x == 0 {
		return
	}
	block, at := r.superBlock(gguf.Q6K, i)
	if le.Uint16(block[208:]) == 0 {
		for j := range 64 {
			block[128+j] = 0b10_10_10_10
		}
		putHalf(block[208:], 1)
	}
	block[192+at/16] = 1
	code, half, group := byte(x+32), at/128, at/32%4
	block[64*half+at%64] |= code & 15 << (group / 2 * 4)
	block[128+32*half+at%32] ^= (code>>4 ^ 0b10) << (2 * group)
}
