#include "context_free/language.hpp"

namespace constrain::context_free {
namespace {

// In the order in which an ending prefers them.
constexpr std::string_view kPlainCharacters = "abcdefghijklmnopqrstuvwxyz0123456789 \n";
// A character that has no token of its own may still be part of a longer one.
constexpr int32_t kLackingWeight = 1000;
constexpr int kMostTries = 300;

void check_size(bool is_within_limit) {
  if (is_within_limit) return;
  throw LimitError(
      "with its repetitions written out, the grammar is larger than Limits.grammar_size allows");
}

int rank_of(char32_t character) {
  const size_t plain = character < 0x80 ? kPlainCharacters.find(static_cast<char>(character))
                                        : std::string_view::npos;
  if (plain != std::string_view::npos) return static_cast<int>(plain);
  return character > ' ' && character < 0x7F ? 100 : character > 0xA0 ? 200 : 300;
}

// A document that may be empty is optional in its rule, and needs no word.
Word word_of_document(const Language& language, const Grammar& document) {
  // Grammars that share the document also share its cheapest output.
  const Plan shared = language.index.first_differs() ? Plan() : document.cheapest_output();
  const auto tokens = shared ? *shared : document.machine().ending(*document.start(), false);
  if (!tokens || tokens->empty()) return {};
  Word word{text_of(language.index, *tokens)};
  word.classes = {language.class_of(character_at(language.markers.spelled(word), 0))};
  word.tokens = language.count_tokens(word.text);
  word.reserve =
      static_cast<int32_t>(std::min<int64_t>(document.machine().full_reserve(), kVeryFar));
  return word;
}

Word word_of_tokens(const Bits& tokens) {
  for (size_t index = 0; index < tokens.size(); ++index) {
    if (tokens[index] == 0) continue;
    return {{{kMarkerPlace}, {static_cast<Token>(32 * index + lowest_bit(tokens[index]))}}, {}, 1};
  }
  return {};
}

}  // namespace

Language::Language(const Blueprint& blueprint, const TokenIndex& index)
    : index(index),
      terminals(blueprint.terminals),
      may_begin_ignored(blueprint.may_begin_ignored),
      quoting(blueprint.is_quoted ? kEscaped : kBare),
      markers(blueprint.markers),
      final_markers(blueprint.final_markers),
      most_threads(blueprint.most_threads),
      mask_steps(blueprint.mask_steps) {
  for (int byte = 0x80; byte < 0xC0; ++byte) has_all_continuations &= index.has_single(byte);
  Expressions nothing;
  nothing.add({Expression::Kind::kChoice});
  for (const Terminal& terminal : terminals) {
    has_greedy |= terminal.is_greedy, has_tokens |= terminal.tokens != nullptr;
    has_documents |= terminal.document != nullptr, is_all_greedy &= terminal.is_greedy;
    const bool is_text = terminal.body != kNothing;
    check_size(text.add(is_text ? blueprint.expressions : nothing, is_text ? terminal.body : 0,
                        blueprint.most_nodes));
  }
  Effort effort("the grammar's alphabet is", blueprint.most_nodes / 10 + 100);
  classes.emplace(blueprint.expressions, text, effort);
  choose_examples();
  std::vector<int32_t> set_weights;
  for (const std::vector<int32_t>& members : classes->of_set) {
    const auto cheapest =
        std::min_element(members.begin(), members.end(), [&](auto left, auto right) {
          return std::pair(class_weights[left], class_ranks[left]) <
                 std::pair(class_weights[right], class_ranks[right]);
        });
    cheapest_class_.push_back(members.empty() ? kNothing : *cheapest);
    set_weights.push_back(members.empty() ? kNoWay : class_weights[*cheapest]);
  }
  text_distances = text.distances(set_weights, &onward_);
  weigh_terminals();

  std::vector<bool> is_optional;
  for (const int32_t entry : text.entries) is_optional.push_back(text_distances[entry] == 0);
  for (const int32_t body : blueprint.rules) {
    check_size(rules.add(blueprint.expressions, body, blueprint.most_nodes, is_optional));
  }
  rule_distances = rules.distances(terminal_weights);
  find_followers();
}

void Language::spell(char32_t character, std::string& text) const {
  if (character < 0x80 && !quoting) return text.push_back(static_cast<char>(character));
  Decoder().spell(character, quoting && must_escape(character), text);
}

void Language::choose_examples() {
  for (const CharacterSet& members : classes->alphabet.classes()) {
    class_outlooks.push_back(Outlook::of(members));
    std::tuple<int32_t, int, char32_t> best{kNoWay, 0, 0};
    int tries = 0;
    for (const CharacterRange range : members) {
      for (char32_t character = range.first; character <= range.last; ++character) {
        const bool is_wide = character >= 0x80;
        if (is_wide && (std::get<0>(best) < kLackingWeight || ++tries > kMostTries)) break;
        const bool begins_words =
            character == ' ' && index.trie().child(Trie::kRoot, ' ') != Trie::kNone;
        std::string bytes;
        spell(character, bytes);
        const bool is_lacking = quoting && must_escape(character)
                                    ? !index.has_singles(ByteSet::of(bytes))
                                    : index.lacks(character) && !begins_words;
        const auto weight = static_cast<int32_t>(is_lacking ? kLackingWeight : bytes.size());
        best = std::min(best, {weight, rank_of(character), character});
      }
    }
    // Among very many characters, the vocabulary knows best which it has.
    const Trie& trie = index.trie();
    for (uint32_t place = 0; tries > kMostTries && place < trie[Trie::kRoot].end; ++place) {
      const std::string_view bytes = trie.text(place);
      Decoder decoder;
      size_t read = 0;
      while (read < bytes.size() && decoder.feed(bytes[read]) == Decoder::Result::kPending) ++read;
      if (read + 1 != bytes.size() || decoder.pending() || read == 0) continue;
      if (class_of(decoder.character()) != static_cast<int32_t>(examples.size())) continue;
      best = std::min(best, {static_cast<int32_t>(bytes.size()), 0, decoder.character()});
      break;
    }
    class_weights.push_back(std::min(std::get<0>(best), kLackingWeight));
    examples.push_back(std::get<0>(best) == kNoWay && !members.empty() ? members[0].first
                                                                       : std::get<2>(best));
    class_ranks.push_back(rank_of(examples.back()));
  }
}

void Language::weigh_terminals() {
  Closure closure(text.nodes.size());
  Splitter splitter(index);
  for (size_t number = 0; number < terminals.size(); ++number) {
    Terminal& terminal = terminals[number];
    if (terminal.document) {
      terminal.word = word_of_document(*this, *terminal.document);
      const ByteSet bytes = terminal.document->machine().candidates(*terminal.document->start());
      // Whitespace before a document is the grammar's business.
      for (char32_t byte = ' ' + 1; byte < 0x80; ++byte) {
        if (bytes.has(byte)) terminal.first.add(Outlook::bit_of(byte));
      }
    }
    if (terminal.tokens) terminal.word = word_of_tokens(*terminal.tokens);
    if (terminal.body == kNothing) {
      terminal_weights.push_back(terminal.word.tokens);
      continue;
    }
    std::vector<int32_t> waiting{text.entries[number]}, characters;
    uint64_t nearest = pair_of(kNoWay, 0);
    closure.run(text, waiting, [&](int32_t node) {
      if (text.nodes[node].kind == Node::Kind::kEnd || text_distances[node] == kNoWay) return;
      nearest = std::min(nearest, pair_of(text_distances[node], node));
      for (const int32_t member : classes->of_set[text.nodes[node].number]) {
        terminal.first.unite(class_outlooks[member]);
      }
    });
    if (first_of(nearest) != kNoWay) append_shortest(second_of(nearest), characters);
    terminal.word = word_of(std::move(characters), splitter);
    terminal_weights.push_back(terminal.word.text.empty() ? kNoWay : terminal.word.weight());
  }
}

// What may come right after each terminal anywhere in the grammar, so that a run need not note the
// places where a terminal ends and no other can begin.
void Language::find_followers() {
  const std::vector<Node>& nodes = rules.nodes;
  // Two sets for each node: what it begins with, and that with all that may follow its rule.
  std::vector<Outlook> sets(2 * nodes.size());
  std::vector<std::vector<int32_t>> flows(sets.size());
  std::vector<int32_t> waiting;
  for (int32_t at = 0; at < static_cast<int32_t>(nodes.size()); ++at) {
    const Node& node = nodes[at];
    const auto includes = [&](int32_t other) {
      if (other == kNothing) return;
      flows[2 * other].push_back(2 * at), flows[2 * other + 1].push_back(2 * at + 1);
    };
    flows[2 * at].push_back(2 * at + 1);
    if (node.kind == Node::Kind::kSplit) {
      includes(node.next), includes(node.number);
    } else if (node.kind == Node::Kind::kRule) {
      flows[2 * rules.entries[node.number]].push_back(2 * at);
      flows[2 * node.next + 1].push_back(2 * rules.ends[node.number] + 1);
      if (is_nullable(node.number)) includes(node.next);
    } else if (node.kind == Node::Kind::kTerminal) {
      sets[2 * at] = terminals[node.number].first;
      for (const int32_t ignored : terminals[node.number].ignored) {
        sets[2 * at].unite(terminals.at(ignored).first);
      }
      waiting.push_back(2 * at);
    }
  }
  while (!waiting.empty()) {
    const int32_t source = waiting.back();
    waiting.pop_back();
    for (const int32_t target : flows[source]) {
      if (sets[target].unite(sets[source])) waiting.push_back(target);
    }
  }
  Outlook any;
  for (const Node& node : nodes) {
    if (node.kind == Node::Kind::kTerminal)
      terminals[node.number].followers.unite(sets[2 * node.next + 1]);
  }
  for (const Terminal& terminal : terminals) any.unite(terminal.first);
  for (Terminal& terminal : terminals) {
    if (terminal.is_ignored) terminal.followers = any;
  }
}

void Language::append_shortest(int32_t node, std::vector<int32_t>& characters) const {
  characters.reserve(characters.size() + std::min(text_distances[node], kLackingWeight));
  for (; text.nodes[node].kind != Node::Kind::kEnd; node = onward_[node]) {
    if (text.nodes[node].kind != Node::Kind::kCharacter) continue;
    characters.push_back(cheapest_class_[text.nodes[node].number]);
  }
}

std::string Language::example_of(const std::vector<int32_t>& characters) const {
  std::string text;
  for (const int32_t member : characters) spell(examples[member], text);
  return text;
}

Word Language::word_of(std::vector<int32_t> characters, Splitter& splitter) const {
  const std::string plain = example_of(characters);
  Word word{{}, std::move(characters)};
  markers.mark(plain, word);
  word.tokens = static_cast<int32_t>(std::min<int64_t>(splitter.count(word.text), kVeryFar));
  word.needs_more = word.tokens == kVeryFar && !plain.empty() && plain.back() == ' ' &&
                    splitter.count(word.text + 'a') != kUnbounded;
  return word;
}

Word Language::rough_word_of(std::vector<int32_t> characters, Splitter& splitter) const {
  const std::string plain = example_of(characters);
  if (!index.has_singles(ByteSet::of(plain))) return word_of(std::move(characters), splitter);
  Word word{{}, std::move(characters)};
  markers.mark(plain, word);
  word.tokens = static_cast<int32_t>(word.text.size());
  return word;
}

int32_t Language::count_tokens(std::string_view bytes) const {
  if (bytes.size() == 1 && index.has_single(bytes[0])) return 1;
  return static_cast<int32_t>(std::min<int64_t>(Splitter(index).count(bytes), kVeryFar));
}

std::optional<std::string> Language::example() const {
  std::vector<int32_t> weights, onward;
  for (size_t number = 0; number < terminals.size(); ++number) {
    const size_t bytes = std::clamp<size_t>(terminals[number].word.text.size(), 1, kVeryFar);
    weights.push_back(terminal_weights[number] == kNoWay ? kNoWay : static_cast<int32_t>(bytes));
  }
  const std::vector<int32_t> distances = rules.distances(weights, &onward);
  if (distances[rules.entries[0]] > kMostTokens) return std::nullopt;
  std::string example;
  for (std::vector<int32_t> waiting{rules.entries[0]}; !waiting.empty();) {
    const int32_t at = waiting.back();
    const Node& node = rules.nodes[at];
    waiting.pop_back();
    if (distances[at] == 0) continue;
    waiting.push_back(node.kind == Node::Kind::kSplit ? onward[at] : node.next);
    if (node.kind == Node::Kind::kRule) waiting.push_back(rules.entries[node.number]);
    if (node.kind == Node::Kind::kTerminal) example += markers.spelled(terminals[node.number].word);
  }
  return example;
}

}  // namespace constrain::context_free
