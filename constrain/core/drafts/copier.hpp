// Guesses that the model copies: from its prompt, or from what it has written.
//
// Matches ignore case, since `paris` in a question becomes `Paris` in its answer.
#pragma once

#include <utility>
#include <vector>

#include "drafts/habits.hpp"

namespace constrain {

// Whoever is offered guesses, best first. It returns true to say that it needs no more.
class Taker {
 public:
  virtual ~Taker() = default;
  virtual bool offer(std::string_view text, GuessKind kind) = 0;
  // Whether the grammar would take that text next.
  virtual bool allows(std::string_view text) = 0;
};

// Things of one kind in a prompt. A model tends to use them in their order.
struct Mentions {
  std::vector<std::string> texts;
  size_t next = 0;  // After the last that was used.

  // Until `visit` returns true, which this then does too.
  template <typename Visit>
  bool each(size_t most, Visit visit) const {
    for (size_t step = 0; step < std::min(most, texts.size()); ++step) {
      if (visit(texts[(next + step) % texts.size()])) return true;
    }
    return false;
  }
  // Moves past the next that the value begins with as a whole.
  void use(std::string_view value);
};

// Every call is given the same text: the prompt, the output, and any guesses so far.
class Copier {
 public:
  explicit Copier(std::string_view prompt);

  // Makes what is new of the text a source too. It must hold no guess.
  void add(std::string_view text);
  // What followed the end of the text elsewhere.
  void continue_text(std::string_view text, Taker& taker) const;
  // How a JSON string may go on, whose content so far is the last `length` bytes.
  void continue_string(std::string_view text, size_t length, Taker& taker) const;

  // The prompt's numbers, and the first words of its names and quotations.
  Mentions numbers, names;

 private:
  // Lists of places in the text, one for each key, with the latest place first.
  struct Lists {
    static constexpr uint32_t kEnd = UINT32_MAX;
    struct Entry {
      uint32_t place, next;
    };

    explicit Lists(size_t keys) : heads(keys, kEnd) {}
    void add(size_t key, size_t place);
    uint32_t first(size_t key) const { return heads[key % heads.size()]; }

    std::vector<uint32_t> heads;
    std::vector<Entry> entries;
  };
  struct Match {
    size_t end = 0, length = 0;
  };

  void find_names(std::string_view prompt);
  // An earlier place that ends as the last `most` bytes do, or as some of them.
  Match longest_match(std::string_view text, size_t most) const;
  // A place in the prompt that has all the last `length` bytes, from the start of a word.
  Match whole_match(std::string_view text, size_t length) const;

  size_t prompt_size_, indexed_ = 0;
  Lists endings_, words_{256};
};

}  // namespace constrain
