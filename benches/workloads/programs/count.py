counts = {}
for i in range(600_000):
    key = i * 7919 % 50021
    counts[key] = counts.get(key, 0) + i
print(sum(counts.values()))
