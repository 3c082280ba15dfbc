"""Concepts found in a layer, without labels."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags

from skanycbm._data.concepts.tables import default_names
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.examples import as_embeddings, find_layer
from skanycbm._data.folds import make_rng
from skanycbm._data.rows import check_groups
from skanycbm._data.stack import ids_of, rows_of, tokens_of
from skanycbm._discovery.dictionary import naming
from skanycbm._discovery.dictionary.directions import DictionaryReading, Directions
from skanycbm._discovery.dictionary.fitting import fit_directions
from skanycbm._discovery.dictionary.gallery import Gallery, make_gallery
from skanycbm._discovery.dictionary.tokens import check_matches, check_sizes
from skanycbm._fitting.base import NamedOutputs
from skanycbm._fitting.parameters import warn_of_unused
from skanycbm._fitting.saved import MODEL_FORMAT
from skanycbm._messages.arguments import Rule, as_list, check_value, is_auto, whole_number
from skanycbm._messages.wording import brief, choices, counted, listing
from skanycbm._report.exhibits import Texts, read_exhibits

MOST_FITTED, MOST_IN_GALLERY = 8192, 4096
METHOD = Rule(
    lambda value: not isinstance(value, type) and (hasattr(value, "fit") or np.ndim(value) == 2),
    "'auto', a decomposition such as PCA(32), a clusterer, or an array of shape (n_concepts, "
    "n_features)",
)


class ConceptDictionary(NamedOutputs):
    """Find the concepts that a layer holds, without any labels.

    A concept is a direction, and a row has the more of it the higher its cosine with that
    direction, taken about the layer's mean. By default the directions come from spherical k-means.
    Token or patch rows give parts, each with its place in the input; pooled rows give kinds of
    whole inputs. Special tokens are left out.

    Parameters
    ----------
    n_concepts : int, default=64
        How many to find, up to 8,192. Any other `method` than "auto" sets the number itself.
    layer : str, default=None
        The layer of a `LayerStack` to read; by default its last.
    method : "auto", estimator or array of shape (n_concepts, n_features), default="auto"
        Where the directions come from: spherical k-means, the `components_` of a scikit-learn
        decomposition, the clusters of a clusterer, or the array's rows, such as a sparse
        autoencoder's. An estimator is fitted on a sample if the layer has over 67 million values.
    random_state : int, RandomState or Generator, default=None
        Seeds the fit, and the choice of held-out samples in `name`.

    Attributes
    ----------
    components_ : ndarray of shape (n_concepts, n_features)
        The directions, each of length 1.
    mean_ : ndarray of shape (n_features,)
        The point about which cosines are taken.
    concept_names_ : ndarray of shape (n_concepts,)
        ``concept0``, ``concept1``, … until `name` or `rename` gives others. They are unique.
    name_scores_ : ndarray of shape (n_concepts,)
        For a name from `name`, its correlation with the concept in held-out samples; else NaN.
    stability_ : ndarray of shape (n_concepts,)
        The method is also fitted on two halves of the samples, from different seeds. This is the
        correlation between the concept in one half's fit and its best match in the other's. It is
        NaN for an array of directions.
    layer_ : str or None
        The layer that was read; None if X was an array.
    n_features_in_ : int
        That layer's width.

    Examples
    --------
    >>> import numpy as np
    >>> from skanycbm import ConceptDictionary
    >>> kinds = np.arange(300) % 3
    >>> X = np.eye(8)[kinds] + np.random.default_rng(0).normal(0, 0.05, (300, 8))
    >>> dictionary = ConceptDictionary(3, random_state=0).fit(X)
    >>> dictionary = dictionary.name(X, {"red": kinds == 0, "blue": kinds == 1})
    >>> (dictionary.label(X[:3])[["red", "blue"]] > 0.5).astype(int)
       red  blue
    0    1     0
    1    0     1
    2    0     0
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        n_concepts: int = 64,
        *,
        layer: str | None = None,
        method: Any = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_concepts = n_concepts
        self.layer = layer
        self.method = method
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, groups: Any = None) -> Self:
        """Find the concepts. Only random batches of rows are read, however many X has.

        Parameters
        ----------
        X : LayerStack or array of shape (n_rows, n_features)
            Pooled rows, or the token rows that ``extract_layers(..., pool="tokens")`` gives.
        y : ignored
        groups : array of shape (n_samples,), default=None
            Marks related samples, which stay in one half when `stability_` is measured.

        Returns
        -------
        self
        """
        self._begin_fit()
        rng, (source, name) = make_rng(self.random_state), find_layer(X, self.layer)
        self._note_source(source, name)
        method, groups = self._method(source), check_groups(groups, rows_of(X, len(source)))
        if (tokens := tokens_of(X)) is not None:
            rows = np.flatnonzero(~tokens.is_special())
            source, groups = source.take(rows), groups[rows]
        _check_rows(source, self.n_concepts if isinstance(method, str) else 1)
        directions, self.stability_ = fit_directions(source, method, self.n_concepts, groups, rng)
        self.mean_, self.components_, self._thresholds, self._typical = directions
        self._numbers = np.array(default_names(len(self.components_)), dtype=object)
        self.concept_names_ = self._numbers.copy()
        self.name_scores_ = np.full(len(self._numbers), np.nan)
        self._format = MODEL_FORMAT
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Read the concepts in each row.

        Parameters
        ----------
        X : LayerStack or array of shape (n_rows, n_features)
            Rows of the kind that `fit` got.

        Returns
        -------
        ndarray of shape (n_rows, n_concepts)
            Values in [0, 1] on a scale that `fit` fixed: 0.5 and above is present, and a concept's
            typical row has 0.9. They are no probabilities. A special token has 0.
        """
        return reading_of(self, X).values()

    def label(self, X: Any) -> pd.DataFrame:
        """Make the concept table, which every estimator and study takes.

        Parameters
        ----------
        X : LayerStack or array of shape (n_rows, n_features)
            Rows of the kind that `fit` got.

        Returns
        -------
        DataFrame of shape (n_samples, n_concepts)
            For token rows, each sample's strongest token, with the samples in the order in which
            they were extracted. Its index is that of X, or the stack's ids.
        """
        reading = reading_of(self, X)
        return pd.DataFrame(reading.strongest.values, reading.index(ids_of(X)), self.concept_names_)

    def name(
        self, X: Any, candidates: Any = None, *, texts: Any = None, groups: Any = None
    ) -> Self:
        """Return a copy in which each concept has the name that goes best with it.

        A name is chosen on half of the samples. It is kept if its correlation with the concept in
        the other half is at least 0.2, and three standard errors. Otherwise the concept has its
        number. Names from `rename` stay.

        Parameters
        ----------
        X : LayerStack or array of shape (n_rows, n_features)
            Rows of the kind that `fit` got.
        candidates : DataFrame of shape (n_samples, n_candidates), default=None
            A concept table, such as `label_concepts` gives, whose columns are the names on offer.
            Blanks are left out. By default a name is up to three words of the texts.
        texts : list of str, default=None
            The texts that X was extracted from. Without them, token rows are named by pieces.
        groups : array of shape (n_samples,), default=None
            Marks related samples, which stay in one half.

        Returns
        -------
        ConceptDictionary
        """
        reading, rng = reading_of(self, X), make_rng(self.random_state)
        if candidates is not None:
            if texts is not None:
                raise ValueError("candidates and texts were both given. Names come from one.")
            proposals = naming.from_table(reading, candidates, reading.groups(groups), rng)
        else:
            if texts is not None:
                check_matches(texts := Texts.of(texts, reading.rows), reading.tokens)
            proposals = naming.from_words(reading, texts, reading.groups(groups), rng)
        is_users = np.isnan(self.name_scores_) & (self.concept_names_ != self._numbers)
        named = [i for i, proposal in enumerate(proposals) if proposal.is_good and not is_users[i]]
        twin = self._with(np.arange(len(proposals)))
        twin.concept_names_[~is_users], twin.name_scores_[:] = self._numbers[~is_users], np.nan
        twin.name_scores_[named] = [proposals[index].score for index in named]
        twin.concept_names_[named] = naming.made_unique(
            [proposals[index].name for index in named],
            twin.name_scores_[named],
            taken={*self._numbers, *twin.concept_names_},
        )
        return twin

    def rename(self, mapping: Mapping[str, str]) -> Self:
        """Return a copy with your own names for some concepts.

        Parameters
        ----------
        mapping : dict of str to str
            From present names to new ones. All names must stay distinct.

        Returns
        -------
        ConceptDictionary
        """
        if not isinstance(mapping, Mapping):
            raise TypeError(f"mapping={brief(mapping)} is no dict. Pass {{old_name: new_name}}.")
        places = self._places(mapping, "mapping")
        for new in mapping.values():
            if not isinstance(new, str) or not new.strip():
                raise ValueError(f"mapping gives the name {brief(new)}. Pass a non-empty string.")
        twin = self._with(np.arange(len(self.components_)))
        twin.concept_names_[places], twin.name_scores_[places] = list(mapping.values()), np.nan
        names = pd.Index(twin.concept_names_)
        is_taken = names.duplicated() | (names.isin(self._numbers) & (names != self._numbers))
        if is_taken.any():
            raise ValueError(
                f"mapping gives {listing(names[is_taken].unique())}, which is another concept's "
                "name or number. Choose another name, or drop one of the concepts."
            )
        return twin

    def drop(self, names: str | Iterable[str]) -> Self:
        """Return a copy without some concepts. The others keep their names and their values.

        Parameters
        ----------
        names : str or list of str

        Returns
        -------
        ConceptDictionary
        """
        places = self._places(as_list(names), "names")
        kept = np.delete(np.arange(len(self.components_)), places)
        if len(kept) == 0:
            raise ValueError("names has every concept. Keep at least one.")
        return self._with(kept)

    def gallery(
        self, X: Any, *, texts: Any = None, images: Any = None, groups: Any = None
    ) -> Gallery:
        """Show each concept's strongest examples and some middling ones, with its place marked.

        Parameters
        ----------
        X : LayerStack or array of shape (n_rows, n_features)
            Rows of the kind that `fit` got.
        texts : list of str, default=None
            The texts that X was extracted from, one for each sample.
        images : list of paths, PIL images or arrays, default=None
            Or its pictures. With neither, the examples are the samples' numbers.
        groups : array of shape (n_samples,), default=None
            Marks related samples, of which a concept shows at most one.

        Returns
        -------
        Gallery
            With `table`, `examples`, `plot` and `to_html`.
        """
        reading = reading_of(self, X)
        if len(self.components_) > MOST_IN_GALLERY:
            raise ValueError(
                f"The dictionary has {len(self.components_):,} concepts, and a gallery shows at "
                f"most {MOST_IN_GALLERY:,}. Use drop to choose among them."
            )
        if (exhibits := read_exhibits(texts, images, reading.rows)) is not None:
            check_matches(exhibits, reading.tokens)
        gallery = make_gallery(reading, facts_of(self), exhibits, reading.groups(groups))
        check_sizes(gallery._shown)
        return gallery

    def _method(self, source: Embeddings) -> Any:
        """The checked `method`, with directions as an array."""
        if is_auto(self.method):
            return self.method
        check_value("method", self.method, METHOD)
        warn_of_unused(self, {"n_concepts": "method sets the number of concepts"})
        if hasattr(self.method, "fit"):
            return self.method
        directions = as_embeddings(self.method, "method")[:]
        if directions.shape[1] != source.width:
            raise ValueError(
                f"method has shape {directions.shape}, but the layer has {source.width} features. "
                "Give each direction a row."
            )
        return directions

    def _places(self, names: Iterable[str], argument: str) -> list[int]:
        known = {name: index for index, name in enumerate(self.get_feature_names_out())}
        for name in (names := list(names)):
            if name not in known:
                raise ValueError(
                    f"{argument} has {brief(name)}, which is no concept. {choices(name, known)}"
                )
        return [known[name] for name in names]

    def _with(self, concepts: np.ndarray) -> Self:
        """A fitted copy of some concepts, which shares none of their arrays."""
        twin = copy.copy(self)
        fitted = "components_", "_thresholds", "_typical", "stability_"
        for name in *fitted, "_numbers", "concept_names_", "name_scores_":
            setattr(twin, name, getattr(self, name)[concepts])
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _check_rows(source: Embeddings, n_concepts: int) -> None:
    check_value("n_concepts", n_concepts, whole_number(1, MOST_FITTED))
    if len(source) < max(n_concepts, 2):
        raise ValueError(
            f"X has {counted(len(source), 'sample')} or tokens, which is too few for "
            f"n_concepts={n_concepts}. Pass more rows, or fewer concepts."
        )
    if source.is_constant():
        raise ValueError(
            f"{source.label} is the same in every row, so it holds no concept. Choose another "
            "layer, or another pool."
        )


def reading_of(dictionary: ConceptDictionary, X: Any) -> DictionaryReading:
    source = dictionary._source(X)
    scale = dictionary._thresholds, dictionary._typical
    directions = Directions(dictionary.mean_, dictionary.components_, *scale)
    return DictionaryReading(directions, source, rows_of(X, len(source)), tokens_of(X))


def facts_of(dictionary: ConceptDictionary) -> dict[str, np.ndarray]:
    """The columns of the gallery's table that need no rows."""
    return {
        "concept": dictionary.concept_names_,
        "name_score": dictionary.name_scores_,
        "stability": dictionary.stability_,
    }
