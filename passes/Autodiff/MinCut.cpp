#include "MinCut.h"

#include <algorithm>

namespace ingot::autodiff {

size_t MinCut::addNode() {
  leaving.emplace_back();
  return leaving.size() - 1;
}

void MinCut::addEdge(size_t from, size_t to, int64_t capacity) {
  leaving[from].push_back(edges.size());
  edges.push_back({to, capacity});
  leaving[to].push_back(edges.size());
  edges.push_back({from, 0});
}

bool MinCut::measureDistances() {
  distances.assign(leaving.size(), -1);
  distances[kSink] = 0;
  std::vector<size_t> queue = {kSink};
  for (size_t next = 0; next < queue.size(); ++next) {
    for (size_t edge : leaving[queue[next]]) {
      size_t from = edges[edge].to;
      if (edges[edge ^ 1].spare > 0 && distances[from] < 0) {
        distances[from] = distances[queue[next]] + 1;
        queue.push_back(from);
      }
    }
  }
  return distances[kSource] >= 0;
}

int64_t MinCut::push(size_t node, int64_t limit) {
  if (node == kSink)
    return limit;
  for (size_t &i = tried[node]; i < leaving[node].size(); ++i) {
    size_t index = leaving[node][i];
    Edge &edge = edges[index];
    if (edge.spare == 0 || distances[edge.to] != distances[node] - 1)
      continue;
    if (int64_t pushed = push(edge.to, std::min(limit, edge.spare))) {
      edge.spare -= pushed;
      edges[index ^ 1].spare += pushed;
      return pushed;
    }
  }
  return 0;
}

std::vector<bool> MinCut::solve() {
  while (measureDistances()) {
    tried.assign(leaving.size(), 0);
    while (push(kSource, kUncuttable) > 0) {
    }
  }
  std::vector<bool> withSink(distances.size());
  for (size_t node = 0; node < distances.size(); ++node)
    withSink[node] = distances[node] >= 0;
  return withSink;
}

} // namespace ingot::autodiff
