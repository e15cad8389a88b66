package moe

// decay values an expert by its chance of being used soon, estimated from two things: its rate of use,
// averaged over a burst, a phrase and a topic; and how often it has followed the experts just used.
// The weights were fitted to recorded routing, and the hit rate is flat around them.
type decay struct {
	experts int
	rates   [][scales]float32
	value   []float32
	// followers[k*experts+e] counts the tokens that used e after one that used k, out of seen[k].
	followers, seen []uint8
	// previous has each sequence's last experts, layer by layer.
	previous map[int][]int32
	choices  int
}

const scales = 3

var halfLives = [scales]float64{1, 8, 128}

const (
	burstWeight, phraseWeight, topicWeight, followerWeight = 0.17, 0.27, 0.06, 0.5
	// followerMemory is the count at which an expert's followers are halved.
	followerMemory = 64
	// followedTokens is how much of the end of a prompt's batch is learnt from.
	followedTokens = 256
	// faint is added at each tick so that rates never become subnormal, which is slow.
	faint = 1e-20
)

func newDecay(layers, experts, used int) *decay {
	n := layers * experts
	return &decay{
		experts: experts, rates: make([][scales]float32, n), value: make([]float32, n),
		followers: make([]uint8, n*experts), seen: make([]uint8, n), previous: map[int][]int32{}, choices: layers * used,
	}
}

func (d *decay) observe(layer int, ids []int32, used int, r *rows) {
	rates, values := d.rates[layer*d.experts:][:d.experts], d.values(layer)
	for i := range rates {
		rate := &rates[i]
		rate[0], rate[1], rate[2] = rate[0]*r.keep[0]+faint, rate[1]*r.keep[1]+faint, rate[2]*r.keep[2]+faint
	}
	clear(values)
	for token := range len(ids) / used {
		row, chosen := r.at(token), ids[token*used:][:used]
		for _, expert := range chosen {
			for scale, weight := range row.weight {
				rates[expert][scale] += weight
			}
		}
		if row.age < followedTokens {
			d.learn(layer, row.sequence, chosen)
		}
		if row.age == 0 {
			d.addFollowers(layer, chosen)
		}
	}
	for i, rate := range rates {
		values[i] += burstWeight*rate[0] + phraseWeight*rate[1] + topicWeight*rate[2]
	}
}

func (d *decay) learn(layer, sequence int, chosen []int32) {
	history := d.previous[sequence]
	if history == nil {
		history = make([]int32, d.choices)
		d.previous[sequence] = history
	}
	previous := history[layer*len(chosen):][:len(chosen)]
	for _, leader := range previous {
		k := layer*d.experts + int(leader)
		followers := d.followers[k*d.experts:][:d.experts]
		if d.seen[k] == followerMemory {
			d.seen[k] /= 2
			for i := range followers {
				followers[i] /= 2
			}
		}
		d.seen[k]++
		for _, expert := range chosen {
			followers[expert]++
		}
	}
	copy(previous, chosen)
}

func (d *decay) addFollowers(layer int, chosen []int32) {
	values := d.values(layer)
	for _, leader := range chosen {
		k := layer*d.experts + int(leader)
		weight := followerWeight / float32(len(chosen)) / (float32(d.seen[k]) + 2)
		for i, count := range d.followers[k*d.experts:][:len(values)] {
			values[i] += weight * float32(count)
		}
	}
}

func (d *decay) values(layer int) []float32 { return d.value[layer*d.experts:][:d.experts] }
func (d *decay) lasting(k key) float32      { return d.rates[k][scales-1] }

func (d *decay) seed(k key, value float32) { d.rates[k][scales-1], d.value[k] = value, value }
