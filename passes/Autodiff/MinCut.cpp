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

bool MinCut::augment() {
  // A path may run the length of the model, so this does not recurse.
  std::vector<size_t> path;
  for (size_t node = kSource; node != kSink;
       node = path.empty() ? kSource : edges[path.back()].to) {
    auto leadsOn = [&](size_t index) {
      return edges[index].spare > 0 && distances[edges[index].to] == distances[node] - 1;
    };
    size_t &next = tried[node];
    while (next < leaving[node].size() && !leadsOn(leaving[node][next]))
      ++next;
    if (next < leaving[node].size()) {
      path.push_back(leaving[node][next]);
      continue;
    }
    if (path.empty())
      return false;
    ++tried[edges[path.back() ^ 1].to];
    path.pop_back();
  }

  int64_t flow = kUncuttable;
  for (size_t index : path)
    flow = std::min(flow, edges[index].spare);
  for (size_t index : path) {
    edges[index].spare -= flow;
    edges[index ^ 1].spare += flow;
  }
  return true;
}

std::vector<bool> MinCut::solve() {
  while (measureDistances()) {
    tried.assign(leaving.size(), 0);
    while (augment()) {
    }
  }
  std::vector<bool> withSink(distances.size());
  for (size_t node = 0; node < distances.size(); ++node)
    withSink[node] = distances[node] >= 0;
  return withSink;
}

} // namespace ingot::autodiff
