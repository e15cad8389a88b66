package device

// Split gives workers a model's last layers, in proportion to their free memory and this machine's.
// costs is what each layer takes. No worker gets more than it has room for, and the first layer always
// stays here. It returns the number of layers for each worker.
func Split(costs []int64, local int64, workers []int64) []int {
	var left int64
	for _, cost := range costs {
		left += cost
	}
	memory := local
	for _, free := range workers {
		memory += max(free, 0)
	}
	counts, end := make([]int, len(workers)), len(costs)
	for i := len(workers) - 1; i >= 0; i-- {
		free := max(workers[i], 0)
		fair, taken := int64(float64(left)*float64(free)/float64(memory)), int64(0)
		for ; end > 1 && taken+costs[end-1] <= free && taken+costs[end-1]/2 <= fair; end-- {
			taken += costs[end-1]
			counts[i]++
		}
		left, memory = left-taken, memory-free
	}
	return counts
}
