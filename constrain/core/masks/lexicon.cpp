#include "masks/lexicon.hpp"

#include <map>
#include <unordered_map>

#include "masks/number_walk.hpp"
#include "masks/sweep.hpp"

namespace constrain {
namespace {

using Result = Decoder::Result;

// Setting more bits than this, one by one, is slower than copying a whole mask.
constexpr size_t kMostSparse = 768;
// Walking fewer tokens than this is quicker than putting their cached groups together.
constexpr uint32_t kTokensWorthSharing = 200;

void append_own(const Trie& trie, uint32_t node, std::vector<Token>& tokens) {
  for (uint32_t place = trie[node].begin; place < trie[node].own_end; ++place) {
    tokens.push_back(trie.token(place));
  }
}

Key key_of(const ByteSet& first, const ByteSet& second) {
  Key key;
  for (size_t word = 0; word < first.words.size(); ++word)
    key.add(first.words[word], second.words[word]);
  return key;
}

// Stands in for a rule where lengths are judged later.
struct AnyLength {
  const Dfa& automaton;

  const Dfa& dfa() const { return automaton; }
  bool accepts(int32_t, int64_t) const { return false; }
  bool live(int32_t state, int64_t) const { return state != kDead; }
  bool live(const TextPlace&) const { return true; }
};

// Calls `visitor.inside(node, place, swept)` for each live node, and goes below it if that says
// true. Calls `visitor.closed(node)` at each quote that closes the string. `swept` says whether
// the path keeps to the bytes of the sweep.
template <typename Rule, typename Visitor>
void walk_text(const Trie& trie, uint32_t node, const Rule& rule, const TextPlace& place,
               Quoting quoted, const Sweep* sweep, Visitor& visitor) {
  const TrieNode& parent = trie[node];
  for (uint32_t child = parent.first_child; child < parent.children_end; ++child) {
    const uint8_t byte = trie.byte(child);
    TextPlace next = place;
    const Result result = next.decoder.feed(byte, quoted);
    if (result == Result::kDead) continue;
    if (result == Result::kClosed) {
      if (rule.accepts(next.state, next.length)) visitor.closed(child);
      continue;
    }
    if (result == Result::kPending) {
      if (!rule.live(next)) continue;
    } else {
      next.state = rule.dfa().after(next.state, next.decoder.character());
      if (!rule.live(next.state, ++next.length)) continue;
    }
    const bool swept = sweep && (is_continuation(byte) ||
                                 (node == Trie::kRoot ? sweep->first : sweep->later).has(byte));
    if (visitor.inside(child, next, swept)) {
      walk_text(trie, child, rule, next, quoted, swept ? sweep : nullptr, visitor);
    }
  }
}

}  // namespace

std::shared_ptr<const Run> Lexicon::text_run(const Trie& trie, uint32_t node, const TextRule& rule,
                                             const TextPlace& place, Quoting quoted,
                                             const Followers& followers) {
  Key key;
  key.add(trie.identity(), node, quoted, followers.identity);
  rule.describe(place, trie[node].height, key);
  if (auto known = runs_.find<Run>(key)) return known;

  std::optional<Sweep> sweep;
  if (&trie == &index.trie() && node == Trie::kRoot && !place.decoder.pending()) {
    sweep = find_sweep(rule, place, trie[node].height, quoted);
  }
  struct Visitor {
    const Trie& trie;
    const Columns& columns;
    const std::optional<Sweep>& sweep;
    int64_t last_swept_length;
    std::vector<Token> tokens = {};
    std::vector<uint32_t> quotes = {};
    int64_t nodes = 0;

    void closed(uint32_t child) { quotes.push_back(child); }
    bool inside(uint32_t child, const TextPlace& next, bool swept) {
      ++nodes;
      const int64_t length = next.length + next.decoder.pending();
      if (!swept || length > last_swept_length) append_own(trie, child, tokens);
      return !swept || !(columns.below(child) & sweep->others).empty() ||
             (!sweep->dead_beyond && length + trie[child].height > last_swept_length);
    }
  } visitor{trie, columns_, sweep, sweep ? place.length + sweep->length : 0};
  walk_text(trie, node, rule, place, quoted, sweep ? &*sweep : nullptr, visitor);

  Bits dense;
  if (sweep) {
    dense = *made_of(sweep->first, sweep->later);
    columns_.keep_at_most(dense, sweep->length);
  }
  auto run = std::make_shared<Run>();
  run->steps = visitor.nodes / 2 + static_cast<int64_t>(dense.size());
  run->inside = pack(std::move(visitor.tokens), std::move(dense));
  if (!visitor.quotes.empty()) run->tails = tails_of(trie, visitor.quotes, followers);
  runs_.store(key, run, sizeof(Run) + 4 * run->inside.sparse.capacity());
  return run;
}

std::shared_ptr<const Run> Lexicon::number_run(const Trie& trie, uint32_t node,
                                               const NumberRule& rule, const std::string& text,
                                               const Followers& followers) {
  Key key;
  key.add(0, trie.identity(), node, followers.identity);
  rule.describe(text, key);
  if (auto known = runs_.find<Run>(key)) return known;

  auto run = std::make_shared<Run>();
  const auto may_end = [&](uint32_t at) {
    for (uint32_t child = trie[at].first_child; child < trie[at].children_end; ++child) {
      if (followers.bytes.has(trie.byte(child))) return run->ends.push_back(at);
    }
  };
  if (rule.accepts(text)) may_end(node);
  std::vector<Token> inside;
  NumberWalk::run(trie, node, rule, text, [&](uint32_t child, NumberWalk::State& state) {
    append_own(trie, child, inside);
    if (state.accepted) return may_end(child);
    if (!trie.ends_token(child) || state.note >= 0) return;
    const std::vector<std::string> endings = rule.endings(state.text, 1);
    state.note = endings.empty() ? kUnbounded : endings[0].size();
    run->longest_ending = std::max(run->longest_ending, state.note);
  });
  run->steps = 4 * static_cast<int64_t>(inside.size());
  run->inside = pack(std::move(inside));
  runs_.store(key, run, sizeof(Run) + 4 * (run->inside.sparse.capacity() + run->ends.capacity()));
  return run;
}

std::shared_ptr<const Run> Lexicon::blank_run(uint32_t node, const ByteSet& blanks, uint32_t room,
                                              const ByteSet& followers) {
  const Trie& trie = index.trie();
  Key key = key_of(blanks, followers);
  key.add_pair(node, std::min<uint32_t>(room, trie[node].height));
  if (auto known = gaps_.find<Run>(key)) return known;

  auto run = std::make_shared<Run>();
  std::vector<uint32_t> nodes{node};
  for (size_t done = 0; done < nodes.size(); ++done) {
    const uint32_t at = nodes[done];
    if (static_cast<uint32_t>(trie[at].depth - trie[node].depth) < room)
      trie.each_child(at, blanks, [&](uint32_t child) { nodes.push_back(child); });
    if (at == node) continue;
    append_own(trie, at, run->inside.sparse);
    bool goes_on = false;
    trie.each_child(at, followers, [&](uint32_t) { goes_on = true; });
    if (goes_on) run->ends.push_back(at);
  }
  run->steps = static_cast<int64_t>(nodes.size());
  gaps_.store(key, run, sizeof(Run) + 4 * (run->inside.sparse.capacity() + run->ends.capacity()));
  return run;
}

std::shared_ptr<const NumberSplit> Lexicon::number_split(const Trie& trie, uint32_t node,
                                                         const NumberRule& rule,
                                                         const std::string& text,
                                                         bool by_many_endings) {
  Key key;
  key.add(trie.identity(), node, by_many_endings ? text.size() + 1 : 0);
  rule.describe(text, key);
  if (auto known = splits_.find<NumberSplit>(key)) return known;

  auto split = std::make_shared<NumberSplit>();
  std::vector<Token> tokens;
  NumberWalk::run(trie, node, rule, text, [&](uint32_t child, NumberWalk::State& state) {
    if (!trie.ends_token(child)) return;
    if (state.note < 0)
      state.note = by_many_endings ? rule.has_many_endings(state.text) : state.accepted;
    const bool is_alike = state.note;
    (is_alike ? split->alike_nodes : split->other_nodes).push_back(child);
    if (is_alike) append_own(trie, child, tokens);
  });
  split->alike = pack(std::move(tokens));
  splits_.store(key, split,
                4 * (split->alike.sparse.capacity() + split->alike_nodes.capacity() +
                     split->other_nodes.capacity()));
  return split;
}

std::shared_ptr<const TextGroups> Lexicon::text_groups(const Trie& trie, uint32_t node,
                                                       const Dfa& dfa, const TextPlace& place,
                                                       Quoting quoted) {
  Key key;
  key.add(trie.identity(), node, quoted);
  describe_place(dfa, place, key);
  if (auto known = groups_.find<TextGroups>(key)) return known;

  struct Group {
    TextPlace place;
    std::vector<Token> tokens = {};
    Bits dense = {};
  };
  struct Visitor {
    Lexicon& lexicon;
    const Trie& trie;
    const Dfa& dfa;
    Quoting quoted;
    bool is_root;
    std::vector<Group> groups = {};
    std::unordered_map<uint64_t, size_t> between_characters = {};
    std::unordered_map<Key, size_t, Key::Hash> within_characters = {};
    int64_t nodes = 0;

    void closed(uint32_t) {}
    bool inside(uint32_t child, const TextPlace& next, bool) {
      ++nodes;
      if (trie.ends_token(child)) append_own(trie, child, group_of(next).tokens);
      if (!is_root || trie[child].end - trie[child].own_end < kTokensWorthSharing) return true;
      // Many states of a pattern lead to the same one by a first letter, and share all below it.
      const auto below = lexicon.text_groups(trie, child, dfa, next, quoted);
      nodes += below->steps;
      for (const auto& [reached, tokens] : below->by_place) {
        Group& group = group_of({reached.state, reached.length + next.length, reached.decoder});
        lexicon.gather(tokens, group.tokens, group.dense);
      }
      return false;
    }
    Group& group_of(const TextPlace& next) {
      const size_t number = number_of(next);
      if (number == groups.size()) groups.push_back({next});
      return groups[number];
    }
    size_t number_of(const TextPlace& next) {
      const uint64_t both = static_cast<uint64_t>(next.length) << 32 | next.state;
      if (!next.decoder.pending())
        return between_characters.try_emplace(both, groups.size()).first->second;
      Key described;
      described.add(next.length);
      describe_place(dfa, next, described);
      return within_characters.try_emplace(described, groups.size()).first->second;
    }
  } visitor{*this, trie, dfa, quoted, node == Trie::kRoot};
  walk_text(trie, node, AnyLength{dfa}, {place.state, 0, place.decoder}, quoted, nullptr, visitor);

  auto groups = std::make_shared<TextGroups>();
  groups->steps = visitor.nodes;
  size_t bytes = 0;
  for (auto& [reached, tokens, dense] : visitor.groups) {
    const auto& group =
        groups->by_place.emplace_back(reached, pack(std::move(tokens), std::move(dense)));
    bytes += sizeof group + 4 * group.second.sparse.capacity();
  }
  groups_.store(key, groups, bytes);
  return groups;
}

void Lexicon::gather(const TokenSet& set, std::vector<Token>& tokens, Bits& dense) const {
  tokens.insert(tokens.end(), set.sparse.begin(), set.sparse.end());
  if (!set.dense) return;
  dense.resize(index.mask_words());
  unite(dense.data(), *set.dense);
}

std::shared_ptr<const TokenSet> Lexicon::some_of(const TextGroups& groups,
                                                 const std::string& chosen) {
  Key key;
  key.add(groups.identity);
  key.add_text(chosen);
  if (auto known = unions_.find<TokenSet>(key)) return known;

  std::vector<Token> tokens;
  Bits dense;
  for (size_t number = 0; number < chosen.size(); ++number) {
    if (chosen[number]) gather(groups.by_place[number].second, tokens, dense);
  }
  auto united = std::make_shared<const TokenSet>(pack(std::move(tokens), std::move(dense)));
  unions_.store(key, united, 4 * united->sparse.capacity());
  return united;
}

std::shared_ptr<const Bits> Lexicon::made_of(const ByteSet& first, const ByteSet& later) {
  const Key key = key_of(first, later);
  if (auto known = sweeps_.find<Bits>(key)) return known;
  auto bits = std::make_shared<const Bits>(columns_.made_of(first, later));
  sweeps_.store(key, bits, 4 * bits->size());
  return bits;
}

std::shared_ptr<const Lexicon::Words> Lexicon::holding(const ByteSet& first, const ByteSet& some) {
  const Key key = key_of(first, some);
  if (auto known = holders_.find<Words>(key)) return known;
  const Bits all = columns_.made_of(first, ByteSet::all()), others = columns_.made_of(first, ~some);
  const auto words = std::make_shared<Words>();
  for (uint32_t word = 0; word < all.size(); ++word) {
    if (all[word] != others[word]) words->emplace_back(word, all[word] & ~others[word]);
  }
  holders_.store(key, words, words->capacity() * sizeof(Words::value_type));
  return words;
}

std::shared_ptr<const Bits> Lexicon::shared(Bits bits) {
  Key key;
  // Sums in several lanes are quick to take, and a collision only costs a second copy.
  std::array<uint32_t, 8> sums{}, weighted{};
  for (size_t first = 0; first + sums.size() <= bits.size(); first += sums.size()) {
    for (size_t lane = 0; lane < sums.size(); ++lane)
      weighted[lane] += sums[lane] += bits[first + lane];
  }
  for (size_t lane = 0; lane < sums.size(); ++lane) key.add_pair(sums[lane], weighted[lane]);
  for (size_t word = bits.size() / sums.size() * sums.size(); word < bits.size(); ++word)
    key.add(bits[word]);
  if (auto known = bits_.find<Bits>(key); known && *known == bits) return known;
  auto stored = std::make_shared<const Bits>(std::move(bits));
  bits_.store(key, stored, 4 * stored->size());
  return stored;
}

TokenSet Lexicon::pack(std::vector<Token> tokens, Bits dense) {
  if (dense.empty() && tokens.size() <= kMostSparse) return {nullptr, std::move(tokens)};
  dense.resize(index.mask_words());
  for (const Token token : tokens) set_bit(dense.data(), token);
  return {shared(std::move(dense)), {}};
}

std::shared_ptr<const Tails> Lexicon::tails_of(const Trie& trie,
                                               const std::vector<uint32_t>& quotes,
                                               const Followers& followers) {
  Key key;
  key.add(trie.identity(), followers.identity);
  key.add_text({reinterpret_cast<const char*>(quotes.data()), quotes.size() * sizeof(uint32_t)});
  if (auto known = tails_.find<Tails>(key)) return known;

  std::vector<TrieEntry> entries;
  for (const uint32_t quote : quotes) {
    for (uint32_t place = trie[quote].begin; place < trie[quote].end; ++place) {
      const std::string_view tail = trie.text(place).substr(trie[quote].depth);
      if (tail.empty() || followers.bytes.has(tail[0]))
        entries.push_back({tail, trie.token(place)});
    }
  }
  auto tails = std::make_shared<const Tails>(Tails{Trie(std::move(entries)), quotes});
  tails_.store(key, tails, tails->trie.bytes() + 4 * quotes.size());
  return tails;
}

std::shared_ptr<const SharedTails> Lexicon::share_out(const Trie& trie,
                                                      const std::vector<const Tails*>& readings,
                                                      const Followers& followers) {
  Key key;
  for (const Tails* tails : readings) key.add(tails ? tails->trie.identity() : 0);
  if (auto known = shared_tails_.find<SharedTails>(key)) return known;

  std::map<uint32_t, std::vector<bool>> takers;
  for (size_t reading = 0; reading < readings.size(); ++reading) {
    if (!readings[reading]) continue;
    for (const uint32_t quote : readings[reading]->quotes) {
      takers.try_emplace(quote, readings.size()).first->second[reading] = true;
    }
  }
  std::map<std::vector<bool>, std::vector<uint32_t>> quotes_by_takers;
  for (const auto& [quote, those] : takers) quotes_by_takers[those].push_back(quote);
  auto parts = std::make_shared<SharedTails>();
  for (const auto& [those, quotes] : quotes_by_takers)
    parts->emplace_back(those, tails_of(trie, quotes, followers));
  shared_tails_.store(key, parts, parts->size() * (sizeof parts->front() + readings.size()));
  return parts;
}

}  // namespace constrain
